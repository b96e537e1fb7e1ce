//! The hook listener, over real connections.

use std::{
    io::{Read as _, Write as _},
    net::{SocketAddr, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::Result;
use plumbline::daemon::{hooks, http};
use plumbline_lab::{Scratch, wait_until};

/// A listener whose secret is `sesame`.
pub struct Listener {
    pub address: SocketAddr,
    wakes: Arc<AtomicUsize>,
    folder: Scratch,
    _runtime: tokio::runtime::Runtime,
}

impl Listener {
    pub fn start() -> Result<Self> {
        let (folder, wakes, runtime) =
            (Scratch::new()?, Arc::<AtomicUsize>::default(), tokio::runtime::Runtime::new()?);
        let counter = wakes.clone();
        let router =
            hooks::router(folder.write("secret", "sesame\n")?, move || _ = counter.fetch_add(1, Ordering::SeqCst))?;
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let address = listener.local_addr()?;
        runtime.spawn(http::serve(listener, router));
        Ok(Self { address, wakes, folder, _runtime: runtime })
    }

    pub fn wakes(&self) -> usize {
        self.wakes.load(Ordering::SeqCst)
    }

    fn post(&self, token: &str, declared_length: usize) -> Result<u16> {
        let (mut stream, mut answer) = (TcpStream::connect(self.address)?, String::new());
        let headers = format!("host: x\r\nx-gitlab-token: {token}\r\ncontent-length: {declared_length}");
        stream.write_all(format!("POST /hooks/git HTTP/1.1\r\n{headers}\r\n\r\n{{}}").as_bytes())?;
        stream.read_to_string(&mut answer)?;
        Ok(answer.split(' ').nth(1).unwrap_or_default().parse()?)
    }

    fn post_until_limited(&self, token: &str) -> Result<usize> {
        for count in 0..100_000 {
            if self.post(token, 2)? == 429 {
                return Ok(count);
            }
        }
        anyhow::bail!("no limit")
    }
}

#[test]
fn only_the_current_secret_wakes() -> Result<()> {
    let listener = Listener::start()?;
    assert_eq!([listener.post("wrong", 2)?, listener.post("sesame", 26 << 20)?], [401, 413]);
    assert_eq!((listener.wakes(), listener.post("sesame", 2)?, listener.wakes()), (0, 202, 1));
    listener.folder.write("secret", "rotated")?;
    assert_eq!([listener.post("sesame", 2)?, listener.post("rotated", 2)?], [401, 202]);
    let emptied = listener.folder.write("secret", "\n")?;
    assert_eq!((listener.post("", 2)?, listener.wakes()), (503, 2));
    assert!(hooks::router(emptied, || {}).is_err());
    Ok(())
}

#[test]
fn bad_requests_and_idle_connections_do_not_starve_a_good_hook() -> Result<()> {
    let listener = Listener::start()?;
    listener.post_until_limited("wrong")?;
    let idle: Vec<_> = (0..140).map(|_| TcpStream::connect(listener.address)).collect::<Result<_, _>>()?;
    assert_eq!((listener.post("sesame", 2)?, listener.wakes()), (202, 1));
    assert_eq!((&idle[0]).read(&mut [0]).unwrap_or_default(), 0, "the oldest is closed");
    Ok(())
}

#[test]
fn a_good_hook_past_the_rate_still_leads_to_a_fetch() -> Result<()> {
    let listener = Listener::start()?;
    let accepted = listener.post_until_limited("sesame")?;
    wait_until("the late wake", || listener.wakes() == accepted + 1)
}
