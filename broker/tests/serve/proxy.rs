//! Passes connections on to etcd, while it is open.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Proxy {
    pub address: SocketAddr,
    streams: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Proxy {
    pub fn to(etcd: &str) -> Self {
        let etcd: SocketAddr = etcd.trim_start_matches("http://").parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap(),
            streams: Arc::new(Mutex::new(Some(Vec::new()))),
        };
        let streams = proxy.streams.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Some(open) = &mut *streams.lock().unwrap()
                    && let Ok(server) = TcpStream::connect(etcd)
                {
                    for (from, to) in [(&client, &server), (&server, &client)] {
                        let [mut from, mut to] = [from, to].map(|it| it.try_clone().unwrap());
                        thread::spawn(move || {
                            (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both))
                        });
                    }
                    open.push(client);
                }
            }
        });
        proxy
    }

    pub fn set_open(&self, is_open: bool) {
        let former = std::mem::replace(&mut *self.streams.lock().unwrap(), is_open.then(Vec::new));
        (former.iter().flatten()).for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }
}
