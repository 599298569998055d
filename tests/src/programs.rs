//! Finds the programs that the lab runs: Wakeline's own, and the installed servers.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

/// A program that `cargo build` put beside this one.
pub fn built(program: &str) -> Command {
    let this = env::current_exe().expect("this program has a path");
    let path = this.ancestors().skip(1).take(2).map(|folder| folder.join(program)).find(|path| path.is_file());
    let mut command = Command::new(path.unwrap_or_else(|| panic!("{program} is not built: run scripts/test")));
    // The user's own settings, cluster and cloud must play no part.
    let own = env::vars().filter(|(name, _)| ["WAKELINE_", "OS_", "AWS_"].iter().any(|start| name.starts_with(start)));
    own.for_each(|(name, _)| _ = command.env_remove(name));
    command
        .env("OS_CLIENT_CONFIG_FILE", "/dev/null")
        .env("OS_CLIENT_SECURE_FILE", "/dev/null")
        .env("NO_PROXY", "127.0.0.1");
    command.env("KUBECONFIG", "/nonexistent");
    command
}

/// The same command with the chart's 256 MiB of memory and ten seconds of CPU. The kernel ends it past either.
pub fn capped(command: &Command) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "ulimit -d 262144 && ulimit -t 10 && exec \"$0\" \"$@\""]);
    shell.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell
}

/// A server, from PATH or from where `scripts/install-lab` puts it.
pub fn installed(program: &str) -> Command {
    Command::new(find(program).unwrap_or_else(|| panic!("{program} is not installed: run scripts/install-lab")))
}

/// What it prints on standard output, or if it fails, all that it prints.
pub fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stdout) + &text(&output.stderr)) }
}

/// A script of `tests/browser`.
pub fn browse(script: &str) -> Command {
    let mut command = installed("node");
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("browser").join(script));
    command.env("CHROMIUM", installed("chromium").get_program());
    command
}

fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain([lab_folder().join("bin")])
        .map(|folder| folder.join(program))
        .find(|file| file.is_file())
}

/// Where `scripts/install-lab` puts things.
pub fn lab_folder() -> PathBuf {
    let cache =
        env::var_os("XDG_CACHE_HOME").map_or_else(|| env::home_dir().unwrap_or_default().join(".cache"), PathBuf::from);
    cache.join("wakeline/lab")
}
