//! Reads small files, such as settings, tokens and certificates, and finds the data folder.

use std::{
    env,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde_json::{Map, Value};

use crate::SettingsError;

const LARGEST_FILE: u64 = 1 << 20;

/// Wakeline's folder among the user's data.
pub fn data_folder() -> PathBuf {
    let share = env::var_os("XDG_DATA_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    share.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".local/share")).join("wakeline")
}

/// Reads a TOML or YAML file, by its ending. Errors give the line but do not quote it, since it may hold a password.
pub fn read_document(file: &Path) -> Result<Map<String, Value>, SettingsError> {
    let failed = |problem: String| SettingsError::within(file.display().to_string(), problem);
    let document = match file.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        "toml" => {
            let text = read_text(file)?;
            toml::from_str(&text).map_err(|error| {
                let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
                failed(format!("not valid TOML at line {}: {}", before.matches('\n').count() + 1, error.message()))
            })?
        }
        "yaml" | "yml" | "json" => match <[Value; 1]>::try_from(read_yaml(file)?) {
            Ok([document]) => document,
            Err(none) if none.is_empty() => Value::Null,
            Err(_) => return Err(failed("it holds several YAML documents: remove the `---` between them".to_owned())),
        },
        _ => return Err(failed("its ending must say its format: name it `.toml` or `.yaml`".to_owned())),
    };
    match document {
        Value::Object(table) => Ok(table),
        Value::Null => Ok(Map::new()),
        _ => Err(failed("expected keys and values, such as `cluster: prod`".to_owned())),
    }
}

/// Each document of a YAML or JSON file.
pub fn read_yaml(file: &Path) -> Result<Vec<Value>, SettingsError> {
    let options =
        serde_saphyr::options! { with_snippet: false, strict_booleans: true, leading_zero_numbers_as_strings: true };
    serde_saphyr::from_multiple_with_options(&read_text(file)?, options)
        .map_err(|error| SettingsError::within(file.display().to_string(), format!("not valid YAML: {error}")))
}

/// A small file that a person wrote.
pub fn read_text(file: &Path) -> Result<String, SettingsError> {
    let failed = |problem: String| SettingsError::within(file.display().to_string(), problem);
    let text = File::open(file).and_then(|opened| io::read_to_string(opened.take(LARGEST_FILE + 1)));
    let text = text.map_err(|error| failed(format!("cannot read it: {error}")))?;
    if text.len() as u64 > LARGEST_FILE {
        return Err(failed("the file is over the limit of 1 MiB".to_owned()));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
