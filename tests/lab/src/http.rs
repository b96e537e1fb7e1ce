//! A small HTTP/1.1 server on loopback. Handlers get the socket itself, so that they can misbehave on it.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;

pub struct Incoming {
    pub method: String,
    /// The path with its query.
    pub target: String,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Incoming {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    fn read(stream: &mut impl BufRead) -> Result<Self> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            ensure!(stream.read_until(b'\n', &mut head)? > 0, "connection closed");
        }
        let mut slots = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Request::new(&mut slots);
        parsed.parse(&head)?;
        let mut request = Self {
            method: parsed.method.unwrap_or_default().to_owned(),
            target: parsed.path.unwrap_or_default().to_owned(),
            headers: owned(parsed.headers),
            body: Vec::new(),
        };
        if request.header("transfer-encoding") == Some("chunked") {
            while read_chunk(stream, &mut request.body)? > 0 {}
        } else if let Some(length) = request.header("content-length") {
            stream.take(length.parse()?).read_to_end(&mut request.body)?;
        }
        Ok(request)
    }
}

pub(crate) fn owned(headers: &[httparse::Header]) -> Vec<(String, String)> {
    headers.iter().map(|header| (header.name.to_lowercase(), String::from_utf8_lossy(header.value).into())).collect()
}

fn read_chunk(stream: &mut impl BufRead, body: &mut Vec<u8>) -> Result<u64> {
    let mut line = Vec::new();
    stream.read_until(b'\n', &mut line)?;
    let Ok(httparse::Status::Complete((_, size))) = httparse::parse_chunk_size(&line) else {
        return Err(anyhow!("bad chunk size"));
    };
    stream.take(size).read_to_end(body)?;
    stream.read_exact(&mut [0; 2])?;
    Ok(size)
}

pub(crate) fn head(status: u16, headers: &[(&str, &str)]) -> String {
    let lines: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    format!("HTTP/1.1 {status} Lab\r\n{lines}\r\n")
}

pub fn respond(mut socket: &TcpStream, status: u16, headers: &[(&str, &str)], body: &[u8]) -> io::Result<()> {
    let length = body.len().to_string();
    let head = head(status, &[headers, &[("content-length", &length)]].concat());
    socket.write_all(&[head.as_bytes(), body].concat())
}

/// Writes one chunk of a chunked body. An empty one ends the body.
pub(crate) fn write_chunk(mut socket: &TcpStream, data: &[u8]) -> io::Result<()> {
    socket.write_all(&[format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat())
}

/// Serves until dropped, with a thread for each connection.
pub struct Server {
    address: SocketAddr,
    connections: Arc<Mutex<HashMap<usize, Arc<TcpStream>>>>,
    stopped: Arc<AtomicBool>,
}

impl Server {
    /// A handler's error closes the connection. One that writes nothing leaves the client waiting.
    pub fn start(handler: impl Fn(Incoming, &TcpStream) -> Result<()> + Send + Sync + 'static) -> Result<Self> {
        let listener = TcpListener::bind(("127.0.0.1", 0))?;
        let server = Self { address: listener.local_addr()?, connections: Arc::default(), stopped: Arc::default() };
        let (connections, stopped, handler) = (server.connections.clone(), server.stopped.clone(), Arc::new(handler));
        thread::spawn(move || {
            let sockets = listener.incoming().take_while(|_| !stopped.load(Ordering::SeqCst)).flatten();
            for (id, socket) in sockets.map(Arc::new).enumerate() {
                let _ = socket.set_nodelay(true);
                connections.lock().insert(id, socket.clone());
                let (connections, handler) = (connections.clone(), handler.clone());
                thread::spawn(move || {
                    let mut reader = BufReader::new(&*socket);
                    while Incoming::read(&mut reader).and_then(|request| handler(request, &socket)).is_ok() {}
                    let _ = socket.shutdown(Shutdown::Both);
                    connections.lock().remove(&id);
                });
            }
        });
        Ok(server)
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn cut_connections(&self) {
        for socket in self.connections.lock().values() {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // Wakes the accepting thread, which then sees the flag.
        let _ = TcpStream::connect(self.address);
        self.cut_connections();
    }
}
