//! The flags that say how to reach etcd, for every command that does.

use std::path::PathBuf;

use clap::builder::Resettable::Reset;
use strandline_replicator::Tls;
use strandline_replicator::store::EtcdStore;

use super::pem::{ClientFiles, PemFile};
use super::{Settings, file};
use crate::UsageError;

/// Where etcd is, and what it is shown. Secrets come only from files.
#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None)]
pub struct EtcdOptions {
    /// The etcd that the cluster's nodes share
    #[arg(long, value_name = "URL[,URL]")]
    etcd: Option<String>,
    /// Keeps this cluster's keys apart from others' in the same etcd
    #[arg(long, value_name = "PREFIX", requires = "etcd")]
    etcd_prefix: Option<String>,
    /// For an https:// etcd, a PEM file with the authorities to trust
    #[arg(long, value_name = "FILE", requires = "etcd")]
    etcd_cacert: Option<PathBuf>,
    /// The certificate to show etcd, in PEM, with its key unless --etcd-key is given
    #[arg(long, value_name = "FILE", requires = "etcd_cacert")]
    etcd_cert: Option<PathBuf>,
    /// The key of --etcd-cert, in PEM
    #[arg(long, value_name = "FILE", requires = "etcd_cert")]
    etcd_key: Option<PathBuf>,
    /// The user to log in to etcd as
    #[arg(long, value_name = "NAME", requires = "etcd")]
    etcd_user: Option<String>,
    /// A file whose one line is that user's password
    #[arg(long, value_name = "FILE", requires = "etcd_user")]
    etcd_password_file: Option<PathBuf>,
}

/// The same flags, for a command whose settings may give what one of them needs beside it.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
#[command(mut_arg("etcd_prefix", |flag| flag.requires(Reset)))]
#[command(mut_arg("etcd_cacert", |flag| flag.requires(Reset)))]
#[command(mut_arg("etcd_cert", |flag| flag.requires(Reset)))]
#[command(mut_arg("etcd_key", |flag| flag.requires(Reset)))]
#[command(mut_arg("etcd_user", |flag| flag.requires(Reset)))]
#[command(mut_arg("etcd_password_file", |flag| flag.requires(Reset)))]
pub struct ConfigurableEtcd {
    #[command(flatten)]
    flags: EtcdOptions,
}

impl ConfigurableEtcd {
    /// The flags, over what `settings` say.
    pub fn over(&self, settings: &Settings) -> Result<EtcdOptions, UsageError> {
        let mut options = self.flags.clone();
        options.fall_back_on(settings).map(|()| options)
    }

    /// Whether a flag names the endpoints.
    pub fn is_given(&self) -> bool {
        self.flags.is_given()
    }
}

impl EtcdOptions {
    /// The store, if `--etcd` was given. This reads the files, and contacts nothing yet.
    pub fn connect(&self) -> Result<Option<EtcdStore>, UsageError> {
        let files = self.tls_files().map(|files| files.read()).transpose()?;
        self.connect_with(
            files
                .map(|(trusted, own)| trusted.tls(own.as_ref()))
                .transpose()?,
        )
    }

    /// The same, with what has been read from its [files](Self::tls_files).
    pub(crate) fn connect_with(&self, tls: Option<Tls>) -> Result<Option<EtcdStore>, UsageError> {
        let Some(endpoints) = &self.etcd else {
            return Ok(None);
        };
        if endpoints.contains(['@', '?']) {
            return Err(UsageError::new(
                "--etcd takes no credentials or query, as every user of this host can see a \
                 command line; use --etcd-user and --etcd-password-file",
            ));
        }
        let refused = |error| UsageError::new(format!("--etcd: {error}"));
        let mut store = EtcdStore::new(endpoints).map_err(refused)?;
        if let Some(prefix) = &self.etcd_prefix {
            store = store.with_prefix(prefix);
        }
        if let Some(tls) = tls {
            store = store.with_tls(tls).map_err(refused)?;
        } else if endpoints.to_ascii_lowercase().contains("https://") {
            return Err(UsageError::new("an https:// etcd needs --etcd-cacert"));
        }
        if let Some((user, password)) = self.credentials()? {
            store = store.with_credentials(user, password).map_err(refused)?;
        }
        Ok(Some(store))
    }

    /// Takes from `settings` what no flag gave.
    fn fall_back_on(&mut self, settings: &Settings) -> Result<(), UsageError> {
        fn fill<T: Clone>(flag: &mut Option<T>, setting: &Option<T>) -> bool {
            *flag = flag.take().or_else(|| setting.clone());
            flag.is_some()
        }
        let etcd = fill(&mut self.etcd, &settings.etcd);
        let cacert = fill(&mut self.etcd_cacert, &settings.etcd_cacert);
        let cert = fill(&mut self.etcd_cert, &settings.etcd_cert);
        let user = fill(&mut self.etcd_user, &settings.etcd_user);
        for (is_given, name, is_met, needed) in [
            (
                fill(&mut self.etcd_prefix, &settings.etcd_prefix),
                "prefix",
                etcd,
                "--etcd",
            ),
            (cacert, "cacert", etcd, "--etcd"),
            (user, "user", etcd, "--etcd"),
            (cert, "cert", cacert, "--etcd-cacert"),
            (
                fill(&mut self.etcd_key, &settings.etcd_key),
                "key",
                cert,
                "--etcd-cert",
            ),
            (
                fill(&mut self.etcd_password_file, &settings.etcd_password_file),
                "password-file",
                user,
                "--etcd-user",
            ),
        ] {
            if is_given && !is_met {
                return Err(UsageError::new(format!(
                    "--etcd-{name} needs {needed}, and so do the settings for them"
                )));
            }
        }
        Ok(())
    }

    pub(crate) fn tls_files(&self) -> Option<ClientFiles> {
        Some(ClientFiles {
            authorities: PemFile::given("etcd.cacert", self.etcd_cacert.as_deref())?,
            chain: PemFile::given("etcd.cert", self.etcd_cert.as_deref()),
            key: PemFile::given("etcd.key", self.etcd_key.as_deref()),
        })
    }

    pub(crate) fn is_given(&self) -> bool {
        self.etcd.is_some()
    }

    /// Whether etcd is told who we are.
    pub(crate) fn logs_in(&self) -> bool {
        self.etcd_user.is_some() || self.etcd_cert.is_some()
    }

    fn credentials(&self) -> Result<Option<(&str, String)>, UsageError> {
        match (&self.etcd_user, &self.etcd_password_file) {
            (None, _) => Ok(None),
            // As etcdctl would take it.
            (Some(user), _) if user.contains(':') => Err(UsageError::new(
                "--etcd-user takes only a name, as every user of this host can see a command \
                 line; use --etcd-password-file",
            )),
            (Some(_), None) => Err(UsageError::new("--etcd-user needs --etcd-password-file")),
            (Some(user), Some(path)) => {
                Ok(Some((user, file::password("--etcd-password-file", path)?)))
            }
        }
    }
}
