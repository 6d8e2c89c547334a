//! The flags that say how to reach etcd, for every command that does.

use std::path::{Path, PathBuf};

use strandline_replicator::store::EtcdStore;

use super::pem::{Authorities, Identity, PemFile};
use super::{Settings, file, secrets};
use crate::UsageError;

/// Where etcd is, and what it is shown. Secrets come only from files.
#[derive(clap::Args)]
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
    // A key pasted here begins with hyphens, and as an unknown flag it would be repeated.
    #[arg(
        long,
        value_name = "FILE",
        requires = "etcd_cert",
        allow_hyphen_values = true
    )]
    etcd_key: Option<PathBuf>,
    /// The user to log in to etcd as
    #[arg(long, value_name = "NAME", requires = "etcd")]
    etcd_user: Option<String>,
    /// A file whose one line is that user's password
    #[arg(long, value_name = "FILE", requires = "etcd_user")]
    etcd_password_file: Option<PathBuf>,
}

impl EtcdOptions {
    /// The store, if `--etcd` was given. This reads the files, and contacts nothing yet.
    pub fn connect(&self) -> Result<Option<EtcdStore>, UsageError> {
        let Some(endpoints) = &self.etcd else {
            return Ok(None);
        };
        if secrets::may_hold_credentials(endpoints) {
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
        if let Some(file) = PemFile::given("--etcd-cacert", self.etcd_cacert.as_deref()) {
            let tls = Authorities::read(file)?.tls(self.identity()?.as_ref())?;
            store = store.with_tls(tls).map_err(refused)?;
        } else if endpoints.to_ascii_lowercase().contains("https://") {
            return Err(UsageError::new("an https:// etcd needs --etcd-cacert"));
        }
        if let Some((user, password)) = self.credentials()? {
            store = store.with_credentials(user, password).map_err(refused)?;
        }
        Ok(Some(store))
    }

    /// Takes the endpoints from `settings`, unless `--etcd` was given. Returns whether it did.
    pub(crate) fn fall_back_on(&mut self, settings: &Settings) -> Result<bool, UsageError> {
        let is_flag = self.etcd.is_some();
        self.etcd = self.etcd.take().or(settings.etcd.clone());
        let has_more =
            self.etcd_prefix.is_some() || self.etcd_cacert.is_some() || self.etcd_user.is_some();
        if self.etcd.is_none() && has_more {
            return Err(UsageError::new("the other --etcd-* flags need --etcd"));
        }
        Ok(!is_flag && self.etcd.is_some())
    }

    pub(crate) fn uses_tls(&self) -> bool {
        self.etcd_cacert.is_some()
    }

    fn identity(&self) -> Result<Option<Identity>, UsageError> {
        let key = PemFile::given("--etcd-key", self.etcd_key.as_deref());
        let chain = PemFile::given("--etcd-cert", self.etcd_cert.as_deref());
        chain.map(|chain| Identity::read(chain, key)).transpose()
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
            (Some(user), Some(path)) => Ok(Some((user, password(path)?))),
        }
    }
}

/// Errors leave out the path, which may be the password itself, given by mistake.
pub(super) fn password(path: &Path) -> Result<String, UsageError> {
    let error =
        |why: &dyn std::fmt::Display| UsageError::new(format!("--etcd-password-file: {why}"));
    let text = file::text(path).map_err(|why| error(&why))?;
    match text.trim_matches(['\n', '\r']) {
        "" => Err(error(&"the file is empty")),
        lines if lines.contains(['\n', '\r']) => Err(error(&"the file has more than one line")),
        password => Ok(password.to_owned()),
    }
}
