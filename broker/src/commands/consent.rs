//! Asking the operator before anything is dropped.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, IsTerminal, Read, Write};

use anyhow::{Context, bail, ensure};

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Consent {
    /// Go on without asking. With the STATE that an earlier run gave, only if nothing has changed
    #[arg(long, value_name = "STATE", num_args = 0..=1, require_equals = true)]
    yes: Option<Option<String>>,
}

impl Consent {
    /// Shows `stakes`, and fails unless the operator accepts them. `unseen` is whatever else the
    /// decision rests on.
    pub fn obtain(
        &self,
        out: &mut impl Write,
        stakes: &str,
        unseen: impl Hash,
    ) -> anyhow::Result<()> {
        let shown = out.write_all(stakes.as_bytes()).and_then(|()| out.flush());
        shown.context("cannot write to stdout")?;
        let mut hasher = DefaultHasher::new();
        (stakes, unseen).hash(&mut hasher);
        let state = format!("{:016x}", hasher.finish());
        match &self.yes {
            Some(None) => {}
            Some(Some(given)) => ensure!(
                *given == state,
                "nothing was done, as the state is not the one confirmed; to accept it as it is \
                 now, give --yes={state}"
            ),
            None if io::stdin().is_terminal() => ensure!(is_answered_yes()?, "nothing was done"),
            None => bail!("nothing was done; to accept this, run it again with --yes={state}"),
        }
        Ok(())
    }
}

fn is_answered_yes() -> io::Result<bool> {
    io::stderr().write_all(b"Type yes to go on: ")?;
    let mut answer = Vec::new();
    io::stdin()
        .lock()
        .take(4096)
        .read_until(b'\n', &mut answer)?;
    Ok(answer.trim_ascii().eq_ignore_ascii_case(b"yes"))
}
