//! Keeps name resolution off the path of every request but the first.
//!
//! The HTTP client resolves a name for each request, even on an open connection. So a few seconds
//! without DNS would let every lease lapse while etcd is up and connected.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ureq::Error;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::http::uri::Authority;
use ureq::unversioned::resolver::{ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::NextTimeout;

/// Answers with the last addresses that `inner` gave, and looks for newer ones in the background.
#[derive(Debug)]
pub(super) struct LastGood<R> {
    inner: Arc<R>,
    refresh_interval: Duration,
    names: Arc<Mutex<HashMap<Authority, Known>>>,
}

#[derive(Debug)]
struct Known {
    addresses: Vec<SocketAddr>,
    /// When the latest look-up ended; `None` while one is under way.
    looked_up_at: Option<Instant>,
}

impl<R: Resolver> LastGood<R> {
    pub(super) fn new(inner: R, refresh_interval: Duration) -> Self {
        Self {
            inner: Arc::new(inner),
            refresh_interval,
            names: Arc::default(),
        }
    }

    /// Returns whether the look-up has begun.
    fn refresh(&self, name: Authority, uri: Uri, config: Config, timeout: NextTimeout) -> bool {
        let (inner, names) = (self.inner.clone(), self.names.clone());
        let look_up = move || {
            let found = inner.resolve(&uri, &config, timeout);
            if let Some(known) = names.lock().get_mut(&name) {
                known.looked_up_at = Some(Instant::now());
                match found {
                    Ok(addresses) => known.addresses = addresses.to_vec(),
                    Err(error) => tracing::debug!(%name, %error, "keeping etcd's last addresses"),
                }
            }
        };
        let thread = thread::Builder::new().name("strand-resolve".into());
        thread.spawn(look_up).is_ok()
    }
}

impl<R: Resolver> Resolver for LastGood<R> {
    fn resolve(
        &self,
        uri: &Uri,
        config: &Config,
        timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, Error> {
        let name = uri.authority().ok_or(Error::HostNotFound)?;
        if let Some(known) = self.names.lock().get_mut(name) {
            if (known.looked_up_at).is_some_and(|at| at.elapsed() >= self.refresh_interval)
                && self.refresh(name.clone(), uri.clone(), config.clone(), timeout)
            {
                known.looked_up_at = None;
            }
            let mut addresses = self.empty();
            known.addresses.iter().for_each(|&it| addresses.push(it));
            return Ok(addresses);
        }
        let addresses = self.inner.resolve(uri, config, timeout)?;
        let known = Known {
            addresses: addresses.to_vec(),
            looked_up_at: Some(Instant::now()),
        };
        self.names.lock().insert(name.clone(), known);
        Ok(addresses)
    }
}

#[cfg(test)]
mod tests {
    use crossbeam_channel::{Receiver, bounded};

    use super::*;

    /// Each look-up hangs until the test gives it a port, or `None` for a failure.
    #[derive(Debug)]
    struct Scripted(Receiver<Option<u16>>);

    impl Resolver for Scripted {
        fn resolve(
            &self,
            _: &Uri,
            _: &Config,
            _: NextTimeout,
        ) -> Result<ResolvedSocketAddrs, Error> {
            let port = self.0.recv().ok().flatten().ok_or(Error::HostNotFound)?;
            let mut addresses = self.empty();
            addresses.push(([127, 0, 0, 1], port).into());
            Ok(addresses)
        }
    }

    #[test]
    fn the_last_good_addresses_serve_while_look_ups_hang_or_fail() {
        let (answers, script) = bounded(1);
        let resolver = LastGood::new(Scripted(script), Duration::ZERO);
        let (uri, config) = (Uri::from_static("http://etcd.test:1"), Config::default());
        let port = || {
            let addresses = resolver.resolve(&uri, &config, NextTimeout::default());
            addresses.ok().map(|addresses| addresses[0].port())
        };
        answers.send(None).unwrap();
        assert_eq!(port(), None);
        answers.send(Some(1)).unwrap();
        assert_eq!(port(), Some(1));

        // There is room for an answer only once a look-up has taken the one before.
        for answer in [None, None, None, Some(2)] {
            while answers.try_send(answer).is_err() {
                assert_eq!(port(), Some(1));
                thread::yield_now();
            }
        }
        while port() == Some(1) {
            thread::yield_now();
        }
        assert_eq!(port(), Some(2));
    }
}
