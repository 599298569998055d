//! Asks for a secret on the terminal without showing it.

use std::io::{self, IsTerminal, Write};

use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr};
use wakeline_history::restore::Prompt;
use wakeline_schemas::escaping::printable;

/// Turns the echo on again, also when Ctrl-C ends the command.
struct NoEcho(Termios);

impl NoEcho {
    fn begin() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut silent = before.clone();
        silent.local_modes.remove(LocalModes::ECHO);
        // What is left of a pasted text must not answer the next question.
        tcsetattr(io::stdin(), OptionalActions::Flush, &silent)?;
        Ok(Self(before))
    }
}

impl Drop for NoEcho {
    fn drop(&mut self) {
        tcsetattr(io::stdin(), OptionalActions::Flush, &self.0).ok();
        writeln!(io::stderr()).ok();
    }
}

/// `None` without a terminal, and if a manifest on the screen would show what was typed.
pub fn on_terminal(prints_manifests: bool) -> Option<Prompt> {
    let would_show = prints_manifests && io::stdout().is_terminal();
    let prompt: Prompt = |question| Box::pin(ask(question));
    (io::stdin().is_terminal() && io::stderr().is_terminal() && !would_show).then_some(prompt)
}

/// `None` for an empty answer.
async fn ask(question: String) -> io::Result<Option<String>> {
    let _no_echo = NoEcho::begin()?;
    write!(io::stderr(), "{} (Enter skips it): ", printable(&question))?;
    let line = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await?.transpose()?;
    Ok(line.filter(|line| !line.is_empty()))
}
