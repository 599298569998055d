//! Finds and merges the kubeconfig files, or falls back to the Pod's service account.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use wakeline_settings::KubernetesSettings;

use super::file::{Kubeconfig, Origin, Profile, Server, User};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Those that the settings or `KUBECONFIG` name.
pub fn named_paths(settings: &KubernetesSettings) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = match &settings.kubeconfig {
        Some(path) => vec![path.clone()],
        None => env::split_paths(&env::var_os("KUBECONFIG").unwrap_or_default()).collect(),
    };
    paths.retain(|path| !path.as_os_str().is_empty());
    paths
}

pub fn profile(settings: &KubernetesSettings) -> anyhow::Result<Profile> {
    let mut paths = named_paths(settings);
    let context = settings.context.as_deref().filter(|name| !name.is_empty());
    // A mistyped path or context must not lead to the cluster that this Pod happens to run in.
    let may_use_the_pod = paths.is_empty() && context.is_none();
    if paths.is_empty() {
        paths.extend(env::home_dir().map(|home| home.join(".kube").join("config")));
    }
    let merged = read_all(&paths);
    let names_a_context = matches!(&merged, Ok(Some(kubeconfig)) if kubeconfig.current_context.is_set());
    if may_use_the_pod
        && !names_a_context
        && let Some(profile) = of_the_pod()
    {
        return Ok(profile);
    }
    let Some(kubeconfig) = merged? else {
        let tried: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
        bail!("there is no kubeconfig at {}. Set KUBECONFIG or `kubernetes.kubeconfig`", tried.join(" or "));
    };
    let profile = kubeconfig.profile(context)?;
    let context = context.or(kubeconfig.current_context.get()).unwrap_or_default().to_owned();
    Ok(Profile { origin: Origin::Files { paths, context }, ..profile })
}

/// The user as the files have it now, as after a new login. Never one that is meant for another server.
pub fn user_again(origin: &Origin, server: &Server) -> Option<User> {
    let Origin::Files { paths, context } = origin else { return None };
    // A pipe, as from `<(…)`, can be read only once.
    let files: Vec<PathBuf> = paths.iter().filter(|path| path.is_file()).cloned().collect();
    let profile = read_all(&files).ok()??.profile(Some(context)).ok()?;
    (profile.server.server == server.server).then_some(profile.user)
}

/// `None` if none of them exists.
fn read_all(paths: &[PathBuf]) -> anyhow::Result<Option<Kubeconfig>> {
    let each = paths.iter().map(|path| read(path).with_context(|| format!("the kubeconfig {}", path.display())));
    Ok(each.collect::<anyhow::Result<Vec<_>>>()?.into_iter().flatten().reduce(Kubeconfig::merge))
}

fn read(path: &Path) -> anyhow::Result<Option<Kubeconfig>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes?,
    };
    let mut kubeconfig = Kubeconfig::parse(&decode(bytes).context("it is neither UTF-8 nor UTF-16 text")?)?;
    kubeconfig.resolve_against(std::path::absolute(path)?.parent().unwrap_or(path));
    Ok(Some(kubeconfig))
}

/// PowerShell's `>` writes UTF-16.
fn decode(bytes: Vec<u8>) -> Option<String> {
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes).ok(),
    };
    char::decode_utf16(bytes.as_chunks::<2>().0.iter().copied().map(unit)).collect::<Result<_, _>>().ok()
}

fn of_the_pod() -> Option<Profile> {
    let host = env::var("KUBERNETES_SERVICE_HOST").ok()?;
    let port = env::var("KUBERNETES_SERVICE_PORT").ok()?;
    let address =
        if host.contains(':') { format!("https://[{host}]:{port}") } else { format!("https://{host}:{port}") };
    let file = |name: &str| format!("{SERVICE_ACCOUNT}/{name}");
    let namespace = Some(fs::read_to_string(file("namespace")).ok()?.trim().to_owned());
    let server = Server { server: address.into(), certificate_authority: file("ca.crt").into(), ..Server::default() };
    let user = User { token_file: file("token").into(), ..User::default() };
    Some(Profile { server, user, namespace, origin: Origin::Pod })
}
