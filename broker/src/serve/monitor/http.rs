//! Just enough HTTP for a scraper or a probe: one request to a connection, all of it bounded.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::Monitor;
use crate::connection::ServerTls;

const CONNECTIONS_MAX: usize = 64;
const CONNECTION_TIME_MAX: Duration = Duration::from_secs(30);
const REQUEST_BYTES_MAX: usize = 8 << 10;
const HEADERS_MAX: usize = 64;
/// Pages of metrics being made or sent. Each can be megabytes.
const PAGES_MAX: usize = 4;

const OK: &str = "200 OK";
const UNAVAILABLE: &str = "503 Service Unavailable";
const BAD_REQUEST: &str = "400 Bad Request";

struct Server {
    monitor: Arc<Monitor>,
    tls: Option<ServerTls>,
    pages: Arc<Semaphore>,
}

struct Request {
    method: String,
    target: String,
}

struct Response {
    status: &'static str,
    content_type: &'static str,
    body: String,
    _page: Option<OwnedSemaphorePermit>,
}

pub async fn serve(monitor: Arc<Monitor>, socket: TcpListener, tls: Option<ServerTls>) {
    let server = Arc::new(Server {
        monitor,
        tls,
        pages: Arc::new(Semaphore::new(PAGES_MAX)),
    });
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = socket.accept().await else {
            // As when out of descriptors: trying again at once would spin.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // The oldest makes way, so that idle connections cannot fail a probe.
        let is_full = connections.len() >= CONNECTIONS_MAX;
        if let Some(oldest) = connections.pop_front_if(|_| is_full) {
            oldest.abort();
            let _ = oldest.await;
        }
        let exchange = timeout(CONNECTION_TIME_MAX, server.clone().attend(stream));
        connections.push_back(tokio::spawn(exchange));
    }
}

impl Server {
    async fn attend(self: Arc<Self>, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        match &self.tls {
            Some(tls) => self.exchange(tls.acceptor().accept(stream).await?).await,
            None => self.exchange(stream).await,
        }
    }

    async fn exchange(&self, mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let (response, has_body) = match read_request(&mut stream).await? {
            Ok(request) => (self.respond(&request).await?, request.method != "HEAD"),
            Err(refusal) => (refusal, true),
        };
        let head = format!(
            "HTTP/1.1 {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nAllow: GET, HEAD\r\n\
             Connection: close\r\n\r\n",
            response.status,
            response.content_type,
            response.body.len()
        );
        stream.write_all(head.as_bytes()).await?;
        if has_body {
            stream.write_all(response.body.as_bytes()).await?;
        }
        stream.shutdown().await?;
        drop(response);
        // Closing with bytes unread would reset the connection, and could lose the response.
        let mut rest = stream.take(REQUEST_BYTES_MAX as u64);
        (tokio::io::copy(&mut rest, &mut tokio::io::sink()).await).map(drop)
    }

    async fn respond(&self, request: &Request) -> io::Result<Response> {
        if !matches!(request.method.as_str(), "GET" | "HEAD") {
            return Ok(Response::line("405 Method Not Allowed", "use GET"));
        }
        let target = request.target.as_str();
        Ok(match target.split_once('?').unwrap_or((target, "")) {
            ("/ready", _) => match self.monitor.readiness() {
                Ok(()) => Response::line(OK, "ready"),
                Err(why) => Response::line(UNAVAILABLE, &why),
            },
            ("/metrics", "" | "partitions=true") => self.metrics(true).await?,
            ("/metrics", "partitions=false") => self.metrics(false).await?,
            ("/metrics", _) => Response::line(BAD_REQUEST, "the only query is partitions=false"),
            _ => Response::line("404 Not Found", "there are /metrics and /ready"),
        })
    }

    async fn metrics(&self, with_partitions: bool) -> io::Result<Response> {
        let turn = self.pages.clone().acquire_owned().await;
        let (monitor, turn) = (self.monitor.clone(), turn.map_err(io::Error::other)?);
        let lags = monitor.lags().await;
        // The turn goes with the work, which outlives a connection that is cut.
        let made = spawn_blocking(move || Response {
            status: OK,
            content_type: CONTENT_TYPE,
            body: monitor.page(&lags, with_partitions),
            _page: Some(turn),
        });
        Ok(made.await?)
    }
}

async fn read_request(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<Result<Request, Response>> {
    let (mut bytes, mut len) = (vec![0; REQUEST_BYTES_MAX], 0);
    while len < bytes.len() {
        match stream.read(&mut bytes[len..]).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            more => len += more,
        }
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..len]) {
            Ok(httparse::Status::Partial) => {}
            Ok(httparse::Status::Complete(_)) => {
                return Ok(Ok(Request {
                    method: request.method.unwrap_or_default().to_owned(),
                    target: request.path.unwrap_or_default().to_owned(),
                }));
            }
            Err(httparse::Error::TooManyHeaders) => break,
            Err(why) => return Ok(Err(Response::line(BAD_REQUEST, &why.to_string()))),
        }
    }
    let status = "431 Request Header Fields Too Large";
    Ok(Err(Response::line(status, "the request is too large")))
}

impl Response {
    fn line(status: &'static str, text: &str) -> Self {
        Self {
            status,
            content_type: "text/plain; charset=utf-8",
            body: format!("{text}\n"),
            _page: None,
        }
    }
}
