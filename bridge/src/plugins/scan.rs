//! Finds the sockets that the kubelet would find.

use std::{
    fs, io,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

const DEVICE_PLUGINS: &str = "device-plugins";
const KUBELET_SOCKET: &str = "kubelet.sock";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Socket {
    pub path: PathBuf,
    /// The path from the kubelet's root, which is the same however that is mounted.
    pub name: String,
    /// A new socket at the same path may reuse the inode, but not the time.
    pub id: String,
    /// In `device-plugins`, where sockets do not serve `GetInfo`.
    pub is_device_plugin: bool,
    pub made: SystemTime,
}

pub fn scan(registry: &Path) -> io::Result<Vec<Socket>> {
    let devices = registry.with_file_name(DEVICE_PLUGINS);
    // The kubelet creates this socket again at each start.
    let kubelet_started = fs::metadata(devices.join(KUBELET_SOCKET)).and_then(|socket| socket.modified()).ok();
    let mut sockets = Vec::new();
    let mut folders = vec![
        (registry.to_owned(), "plugins_registry".to_owned(), false),
        (devices.clone(), DEVICE_PLUGINS.to_owned(), false),
    ];
    while let Some((folder, folder_name, in_hidden)) = folders.pop() {
        let entries = match fs::read_dir(&folder) {
            Err(error) if folder != registry && error.kind() == io::ErrorKind::NotFound => continue,
            entries => entries?,
        };
        let is_device_plugin = folder == devices;
        for entry in entries {
            let entry = entry?;
            let path = entry.path();
            let file = entry.file_name().to_string_lossy().into_owned();
            let name = format!("{folder_name}/{file}");
            let hidden = file.starts_with('.');
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) && !is_device_plugin {
                folders.push((path, name, in_hidden || hidden));
            } else if let Some(socket) = fs::metadata(&path).ok().filter(|found| found.file_type().is_socket()) {
                let made = socket.modified()?;
                // The kubelet does not watch a hidden folder, but does walk it as it starts.
                let overlooked = hidden || (in_hidden && kubelet_started.is_none_or(|started| made > started));
                if !(overlooked || (is_device_plugin && file == KUBELET_SOCKET)) {
                    let id = format!("{}-{}.{:09}", socket.ino(), socket.mtime(), socket.mtime_nsec());
                    sockets.push(Socket { path, name, id, is_device_plugin, made });
                }
            }
        }
    }
    Ok(sockets)
}

#[cfg(test)]
mod tests {
    use std::{os::unix::net::UnixListener, time::Duration};

    use super::*;

    #[test]
    fn sockets_are_found_by_the_kubelets_rules() {
        let root = tempfile::tempdir().unwrap();
        let socket = |name: &str| {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            // Files made within one tick of the kernel's clock have the same time.
            std::thread::sleep(Duration::from_millis(20));
            UnixListener::bind(path).unwrap()
        };
        let names = [
            "plugins_registry/.d/before-start",
            "device-plugins/kubelet.sock",
            "plugins_registry/.d/after-start",
            "plugins_registry/a/b/deep",
            "plugins_registry/.hidden.sock",
            "device-plugins/gpu.sock",
            "elsewhere/target",
        ];
        let _listeners = names.map(socket);
        let registry = root.path().join("plugins_registry");
        fs::write(registry.join("file.sock"), "").unwrap();
        for (target, link) in [("../elsewhere/target", "link"), (".", "loop"), ("nowhere", "broken")] {
            std::os::unix::fs::symlink(target, registry.join(link)).unwrap();
        }
        let mut found: Vec<String> = scan(&registry).unwrap().into_iter().map(|socket| socket.name).collect();
        found.sort();
        assert_eq!(found, [names[5], names[0], names[3], "plugins_registry/link"]);
        assert!(scan(&root.path().join("missing")).is_err());
    }
}
