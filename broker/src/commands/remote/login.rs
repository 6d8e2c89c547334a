//! A command's login, by SCRAM. So no password leaves the host, with or without TLS.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use bytes::{BufMut, Bytes};
use kafka_protocol::messages::ApiKey;
use rsasl::prelude::{Mechname, SASLClient, SASLConfig};

use crate::access::has_scram_shape;
use crate::commands::output::shell_word;
use crate::settings::password;

/// Who to log in as.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct LoginOptions {
    /// Log in as this user, at a listener with SASL
    #[arg(long, value_name = "NAME", requires = "password_file")]
    user: Option<String>,
    /// A file whose one line is that user's password
    #[arg(long, value_name = "FILE", requires = "user")]
    password_file: Option<PathBuf>,
    /// How to log in
    #[arg(long, value_name = "NAME", default_value = MECHANISMS[0], value_parser = MECHANISMS)]
    mechanism: String,
}

const MECHANISMS: [&str; 2] = ["SCRAM-SHA-512", "SCRAM-SHA-256"];

pub struct ScramClient {
    config: Arc<SASLConfig>,
    mechanism: String,
}

impl LoginOptions {
    /// Reads the password.
    pub fn login(&self) -> anyhow::Result<Option<ScramClient>> {
        let Some((user, file)) = self.user.clone().zip(self.password_file.as_ref()) else {
            return Ok(None);
        };
        let config = SASLConfig::with_credentials(None, user, password("--password-file", file)?)?;
        Ok(Some(ScramClient {
            config,
            mechanism: self.mechanism.clone(),
        }))
    }

    /// As a command line would have them, each after a space.
    pub fn flags(&self) -> String {
        let given = self.user.as_ref().zip(self.password_file.as_ref());
        given.map_or_else(String::new, |(user, file)| {
            let (user, file) = (shell_word(user), shell_word(&file.to_string_lossy()));
            format!(
                " --user={user} --password-file {file} --mechanism {}",
                self.mechanism
            )
        })
    }
}

impl ScramClient {
    /// `exchange` sends a frame, and gives the reply without its length.
    pub fn perform(
        &self,
        mut exchange: impl FnMut(&[u8]) -> anyhow::Result<Vec<u8>>,
    ) -> anyhow::Result<()> {
        let mut call = |key: ApiKey, version, body: &[&[u8]]| {
            let mut reply = Bytes::from(exchange(&frame(key, version, &body.concat()))?);
            ensure!(reply.len() >= 6, "its reply is cut short");
            let code = i16::from_be_bytes([reply[4], reply[5]]);
            anyhow::Ok((code, reply.split_off(6)))
        };
        let name = self.mechanism.as_bytes();
        if call(
            ApiKey::SaslHandshake,
            1,
            &[&(name.len() as u16).to_be_bytes(), name],
        )?
        .0 != 0
        {
            bail!(
                "the login failed: that listener has no SASL, or does not offer {}; see --mechanism",
                self.mechanism
            );
        }
        let mut session =
            SASLClient::new(self.config.clone()).start_suggested(&[Mechname::parse(name)?])?;
        let (mut challenge, mut message) = (None::<Bytes>, Vec::new());
        while session
            .step(challenge.as_deref(), &mut message)?
            .is_running()
        {
            let (code, rest) = call(
                ApiKey::SaslAuthenticate,
                0,
                &[&(message.len() as u32).to_be_bytes(), &message],
            )?;
            if code != 0 {
                bail!(
                    "the login failed: wrong user name or password, or the user has no {}",
                    self.mechanism
                );
            }
            // Before it are a null message and a length.
            let answer = rest.get(6..).filter(|it| has_scram_shape(it, false));
            challenge = Some(rest.slice_ref(answer.context("its reply is not one of SCRAM's")?));
            message.clear();
        }
        Ok(())
    }
}

fn frame(key: ApiKey, version: i16, body: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    frame.put_u32(10 + body.len() as u32);
    frame.put_i16(key as i16);
    frame.put_i16(version);
    // No correlation id, and no client id.
    frame.put_i32(0);
    frame.put_i16(-1);
    frame.put_slice(body);
    frame
}
