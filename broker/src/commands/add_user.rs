//! `strandline add-user`: the way to the first user, before anyone can log in.

use std::io::Write;
use std::path::PathBuf;

use anyhow::bail;
use ring::rand::{SystemRandom, generate};
use strandline_replicator::store::MetadataStore;

use super::location::Location;
use super::output::write_result;
use super::stopped::is_log_dir;
use crate::UsageError;
use crate::access::{User, update_user};
use crate::data_dir::{embedded_store, open_store};
use crate::settings::password;

/// Add a user who can log in by SASL, or give one a new password
///
/// It writes to the metadata store, so it needs no login. With etcd, the nodes may be running.
/// Without, stop them first, and give --data-dir or --config.
#[derive(clap::Args)]
pub struct AddUser {
    /// The user's name, which an ACL writes as User:NAME
    name: String,
    /// A file whose one line is the password
    #[arg(long, value_name = "FILE")]
    password_file: PathBuf,
    #[command(flatten)]
    location: Location,
}

impl AddUser {
    /// Returns once the user is stored.
    pub fn run(self, out: &mut impl Write) -> anyhow::Result<()> {
        let Ok(entropy) = generate::<[u8; 32]>(&SystemRandom::new()) else {
            bail!("the system gives no random numbers");
        };
        let password = password("--password-file", &self.password_file)?;
        if password.trim() != password {
            bail!(UsageError::new(
                "--password-file: the password begins or ends with white space; remove that"
            ));
        }
        let new = User::with_password(&self.name, &password, &entropy.expose())
            .map_err(UsageError::new)?;
        update_user(&*self.store()?, &self.name, |user| {
            user.clone_from(&new);
            Ok(())
        })?;
        write_result(out, format!("User:{} can log in", self.name))
    }

    fn store(&self) -> anyhow::Result<Box<dyn MetadataStore>> {
        let (dirs, etcd) = self.location.resolve()?;
        if let Some(etcd) = etcd {
            return Ok(Box::new(etcd));
        }
        if dirs.is_empty() || dirs.iter().any(|dir| is_log_dir(dir)) {
            bail!(UsageError::new(
                "give --config, --etcd, or the --data-dir of a cluster without etcd"
            ));
        }
        Ok(Box::new(open_store(&embedded_store(&dirs)?)?))
    }
}
