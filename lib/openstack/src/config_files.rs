//! Finds `clouds.yaml`, `secure.yaml` and `clouds-public.yaml` where the `openstack` client looks for them.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use serde_json::Value;
use wakeline_settings::read_text;

use super::{CloudError, Variables, yaml};

/// The first file of this name, or null. The one that `variable` names comes before the usual places.
pub fn read_first(stem: &str, variable: Option<&str>, variables: &Variables) -> Result<Value, CloudError> {
    let named = variable.and_then(|name| variables.get(name)).map(|file| expand_home(file, variables));
    let usual = folders(variables)
        .into_iter()
        .flat_map(|folder| ["yaml", "yml", "json"].map(|end| folder.join(format!("{stem}.{end}"))));
    let mut forbidden = None;
    for file in named.into_iter().chain(usual).filter(|file| file.exists() && !file.is_dir()) {
        // As the client does. /etc/openstack/clouds.yaml is often root's alone.
        if file.is_file() && std::fs::File::open(&file).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        {
            forbidden.get_or_insert(file);
            continue;
        }
        return read(&file);
    }
    if let Some(file) = forbidden {
        tracing::warn!("{} is skipped, as this user may not read it", file.display());
    }
    Ok(Value::Null)
}

fn read(file: &Path) -> Result<Value, CloudError> {
    let wrong = |problem: String| CloudError::login(format!("{}: {problem}", file.display()));
    let text = read_text(file).map_err(CloudError::login)?;
    match yaml::parse(&text) {
        Ok(document @ (Value::Object(_) | Value::Null)) => Ok(document),
        Ok(_) => Err(wrong("it must be a table, with a key such as `clouds`".to_owned())),
        Err(error) => Err(wrong(format!("not valid YAML: {error}"))),
    }
}

fn folders(variables: &Variables) -> Vec<PathBuf> {
    let user = variables.get("XDG_CONFIG_HOME").map(PathBuf::from);
    let home = variables.get("HOME").map(|home| Path::new(home).join(".config"));
    let site = variables.get("XDG_CONFIG_DIRS").map_or("/etc/xdg", String::as_str).split(':').map(PathBuf::from);
    let parents = user.into_iter().chain(home).chain(site).chain(["/etc".into()]);
    [PathBuf::new()].into_iter().chain(parents.map(|parent| parent.join("openstack"))).collect()
}

/// `~/x` is in the home folder.
pub fn expand_home(path: &str, variables: &Variables) -> PathBuf {
    match path.strip_prefix("~/").zip(variables.get("HOME")) {
        Some((rest, home)) => Path::new(home).join(rest.trim_start_matches('/')),
        None => path.into(),
    }
}
