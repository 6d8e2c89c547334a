//! Looks an endpoint's name up in the background, and answers with its last good addresses.
//! Otherwise a few seconds without DNS could let every lease lapse while etcd is up.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

type LookUp = dyn Fn() -> io::Result<Vec<SocketAddr>> + Send + Sync;

pub(super) struct Resolver(Arc<Shared>);

struct Shared {
    look_up: Box<LookUp>,
    refresh_interval: Duration,
    known: Mutex<Known>,
    looked_up: Condvar,
}

#[derive(Default)]
struct Known {
    addresses: Vec<SocketAddr>,
    /// Why the latest look-up that failed did.
    failure: String,
    is_looking: bool,
    looked_up_at: Option<Instant>,
}

impl Resolver {
    /// `authority` is `HOST:PORT`.
    pub fn new(authority: &str) -> Self {
        let (literal, name) = (authority.parse(), authority.to_owned());
        let look_up = Box::new(move || Ok(name.to_socket_addrs()?.collect()));
        let Ok(address) = literal else {
            return Self::using(look_up, REFRESH_INTERVAL);
        };
        let resolver = Self::using(look_up, Duration::MAX);
        resolver.0.note(Ok(vec![address]));
        resolver
    }

    fn using(look_up: Box<LookUp>, refresh_interval: Duration) -> Self {
        Self(Arc::new(Shared {
            look_up,
            refresh_interval,
            known: Mutex::default(),
            looked_up: Condvar::new(),
        }))
    }

    /// Waits only if no look-up has succeeded yet.
    pub fn addresses(&self, deadline: Instant) -> io::Result<Vec<SocketAddr>> {
        let mut known = self.0.known.lock();
        let is_fresh =
            (known.looked_up_at).is_some_and(|at| at.elapsed() < self.0.refresh_interval);
        if !known.is_looking && (known.addresses.is_empty() || !is_fresh) {
            let shared = self.0.clone();
            let thread = thread::Builder::new().name("strand-resolve".into());
            match thread.spawn(move || shared.note((shared.look_up)())) {
                Ok(_) => known.is_looking = true,
                Err(error) => known.failure = error.to_string(),
            }
        }
        let waits = |known: &mut Known| known.is_looking && known.addresses.is_empty();
        (self.0.looked_up).wait_while_until(&mut known, waits, deadline);
        match (known.addresses.is_empty(), known.is_looking) {
            (false, _) => Ok(known.addresses.clone()),
            (true, false) => Err(io::Error::other(known.failure.clone())),
            (true, true) => Err(io::Error::new(
                ErrorKind::TimedOut,
                "the look-up of its name timed out",
            )),
        }
    }
}

impl Shared {
    fn note(&self, found: io::Result<Vec<SocketAddr>>) {
        let mut known = self.known.lock();
        (known.is_looking, known.looked_up_at) = (false, Some(Instant::now()));
        match found {
            Ok(addresses) => known.addresses = addresses,
            Err(error) => known.failure = error.to_string(),
        }
        self.looked_up.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use crossbeam_channel::bounded;

    use super::*;

    #[test]
    fn the_last_good_addresses_serve_while_look_ups_hang_or_fail() {
        // Each look-up hangs until the test gives it a port, or `None` for a failure.
        let (answers, script) = bounded::<Option<u16>>(1);
        let look_up = move || {
            let port = script.recv().ok().flatten().ok_or(ErrorKind::NotFound)?;
            Ok(vec![([127, 0, 0, 1], port).into()])
        };
        let resolver = Resolver::using(Box::new(look_up), Duration::ZERO);
        let port = || {
            let addresses = resolver.addresses(Instant::now() + Duration::from_secs(30));
            addresses.ok().map(|addresses| addresses[0].port())
        };
        answers.send(None).unwrap();
        assert_eq!(port(), None);
        let timed_out = resolver.addresses(Instant::now()).unwrap_err();
        assert_eq!(timed_out.kind(), ErrorKind::TimedOut);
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
