//! A proxy in front of the API server that misbehaves on request.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpStream};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use anyhow::{Result, bail};
use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};
use ureq::Body;

use crate::http::{self, Incoming, respond, write_chunk};
use crate::{Client, Request, Server, User, wait_until};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Answers with this status, as the API server would; 429 comes with `Retry-After: 1`.
    Status(u16),
    /// Closes the connection. The server never sees the request.
    Cut,
    /// Holds the request until the rule is dropped, and then closes the connection. The server never sees it.
    Block,
    /// Holds the request until the rule is dropped, and then passes it on.
    Delay,
    /// Lets the server carry out the request, and closes the connection before the answer.
    LoseAnswer,
}

enum Trigger {
    Request(Fault, Box<dyn Fn(&Request) -> bool + Send + Sync>),
    Event(Box<dyn Fn(&Value) -> bool + Send + Sync>),
}

struct Active {
    trigger: Trigger,
    limit: usize,
    hits: AtomicUsize,
    lifted: Mutex<bool>,
    on_lift: Condvar,
}

impl Active {
    fn take_hit(&self) -> bool {
        self.hits.fetch_update(SeqCst, SeqCst, |hits| (hits < self.limit).then_some(hits + 1)).is_ok()
    }

    fn wait_lifted(&self) {
        self.on_lift.wait_while(&mut self.lifted.lock(), |lifted| !*lifted);
    }
}

/// A fault in force. Dropping it lifts the fault.
#[must_use = "dropping a rule lifts its fault"]
pub struct Rule(Arc<Active>);

impl Rule {
    pub fn hits(&self) -> usize {
        self.0.hits.load(SeqCst)
    }

    pub fn wait_hit(&self) -> Result<()> {
        wait_until("a request meets the fault", || self.hits() > 0)
    }
}

impl Drop for Rule {
    fn drop(&mut self) {
        *self.0.lifted.lock() = true;
        self.0.on_lift.notify_all();
    }
}

struct State {
    upstream: Client,
    /// For requests that come without one: kubectl sends no token over plain HTTP.
    authorization: String,
    rules: Mutex<Vec<Arc<Active>>>,
    /// The client's end of each open watch. The lock keeps chunks whole.
    watches: Mutex<Vec<Weak<Mutex<TcpStream>>>>,
    begun: AtomicUsize,
    ended: AtomicUsize,
}

/// Speaks plain HTTP to its clients, and passes their credentials on.
pub struct Proxy {
    server: http::Server,
    state: Arc<State>,
    /// Leads through the proxy, as the user `plumbline`.
    pub kubeconfig: PathBuf,
}

impl Proxy {
    pub fn start(lab: &Server) -> Result<Self> {
        let (rules, watches, begun, ended) = Default::default();
        let authorization = format!("Bearer {}", lab.token(User::Plumbline));
        let state = Arc::new(State { upstream: lab.api.clone(), authorization, rules, watches, begun, ended });
        let shared = state.clone();
        let server = http::Server::start(move |request, socket| shared.handle(&request, socket))?;
        let cluster = json!({"server": format!("http://{}", server.address())});
        Ok(Self { server, state, kubeconfig: lab.write_kubeconfig(cluster, &lab.token(User::Plumbline))? })
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.server.address())
    }

    /// Every request that `matches` meets the fault.
    pub fn inject(&self, fault: Fault, matches: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Rule {
        self.inject_times(usize::MAX, fault, matches)
    }

    pub fn inject_times(
        &self,
        times: usize,
        fault: Fault,
        matches: impl Fn(&Request) -> bool + Send + Sync + 'static,
    ) -> Rule {
        self.add(times, Trigger::Request(fault, Box::new(matches)))
    }

    /// Watches lose every event (`{"type": ..., "object": ...}`) that `matches`.
    pub fn drop_events(&self, matches: impl Fn(&Value) -> bool + Send + Sync + 'static) -> Rule {
        self.add(usize::MAX, Trigger::Event(Box::new(matches)))
    }

    /// Ends every open watch with 410 Gone, as after a compaction.
    pub fn expire_watches(&self) {
        let event = json!({"type": "ERROR", "object": failure(410)});
        for watch in self.state.watches.lock().drain(..).filter_map(|watch| watch.upgrade()) {
            let socket = watch.lock();
            let _ = write_chunk(&socket, format!("{event}\n").as_bytes()).and_then(|()| write_chunk(&socket, b""));
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    pub fn open_watches(&self) -> usize {
        self.state.watches.lock().iter().filter(|watch| watch.strong_count() > 0).count()
    }

    pub fn cut_connections(&self) {
        self.server.cut_connections();
    }

    /// How many requests have been passed on, less watches and the Lease; None while one awaits its answer.
    pub fn requests_at_rest(&self) -> Option<usize> {
        let ended = self.state.ended.load(SeqCst);
        (self.state.begun.load(SeqCst) == ended).then_some(ended)
    }

    fn add(&self, limit: usize, trigger: Trigger) -> Rule {
        let (hits, lifted, on_lift) = Default::default();
        let rule = Arc::new(Active { trigger, limit, hits, lifted, on_lift });
        self.state.rules.lock().push(rule.clone());
        Rule(rule)
    }
}

impl State {
    fn rules(&self) -> Vec<Arc<Active>> {
        let mut rules = self.rules.lock();
        rules.retain(|rule| !*rule.lifted.lock());
        rules.clone()
    }

    fn handle(&self, incoming: &Incoming, socket: &TcpStream) -> Result<()> {
        let request = Request::parse(&incoming.method, &incoming.target, &incoming.body);
        let hit = self.rules().into_iter().find_map(|rule| match &rule.trigger {
            Trigger::Request(fault, matches) if matches(&request) && rule.take_hit() => Some((*fault, rule.clone())),
            _ => None,
        });
        if let Some((fault, rule)) = hit {
            match fault {
                Fault::Status(status) => return refuse(socket, status),
                Fault::Delay | Fault::Block => rule.wait_lifted(),
                Fault::LoseAnswer => drop(self.send(incoming)?),
                Fault::Cut => {}
            }
            if fault != Fault::Delay {
                bail!("cut on request");
            }
        }
        let counted = usize::from(!request.is_background());
        self.begun.fetch_add(counted, SeqCst);
        let relayed = self.relay(incoming, &request, socket);
        self.ended.fetch_add(counted, SeqCst);
        relayed
    }

    fn send(&self, incoming: &Incoming) -> Result<ureq::http::Response<Body>> {
        let passed = ["accept", "content-type", "user-agent"];
        let mut headers: Vec<_> = passed.into_iter().filter_map(|name| Some((name, incoming.header(name)?))).collect();
        headers.push(("authorization", incoming.header("authorization").unwrap_or(&self.authorization)));
        self.upstream.send(&incoming.method, &incoming.target, &headers, &incoming.body)
    }

    fn relay(&self, incoming: &Incoming, request: &Request, mut socket: &TcpStream) -> Result<()> {
        let (head, body) = self.send(incoming)?.into_parts();
        let passed = ["content-type", "date", "location", "retry-after", "warning"];
        let header = |name| Some((name, head.headers.get(name)?.to_str().ok()?));
        let mut headers: Vec<_> = passed.into_iter().filter_map(header).collect();
        if request.verb != "watch" || !head.status.is_success() {
            let body = body.into_with_config().limit(u64::MAX).read_to_vec()?;
            return Ok(respond(socket, head.status.as_u16(), &headers, &body)?);
        }
        headers.extend([("transfer-encoding", "chunked"), ("connection", "close")]);
        let watch = Arc::new(Mutex::new(socket.try_clone()?));
        {
            let mut watches = self.watches.lock();
            socket.write_all(http::head(200, &headers).as_bytes())?;
            watches.retain(|watch| watch.strong_count() > 0);
            watches.push(Arc::downgrade(&watch));
        }
        for line in BufReader::new(body.into_reader()).lines() {
            let line = line? + "\n";
            if !self.drops(&line) {
                write_chunk(&watch.lock(), line.as_bytes())?;
            }
        }
        Ok(write_chunk(&watch.lock(), b"")?)
    }

    fn drops(&self, event: &str) -> bool {
        self.rules().iter().any(|rule| match &rule.trigger {
            Trigger::Event(matches) => {
                serde_json::from_str(event).is_ok_and(|event| matches(&event)) && rule.take_hit()
            }
            Trigger::Request(..) => false,
        })
    }
}

fn refuse(socket: &TcpStream, status: u16) -> Result<()> {
    let mut headers = vec![("content-type", "application/json")];
    headers.extend((status == 429).then_some(("retry-after", "1")));
    Ok(respond(socket, status, &headers, failure(status).to_string().as_bytes())?)
}

fn failure(code: u16) -> Value {
    let reason = match code {
        401 => "Unauthorized",
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        422 => "Invalid",
        429 => "TooManyRequests",
        503 => "ServiceUnavailable",
        _ => "InternalError",
    };
    json!({
        "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
        "code": code, "reason": reason, "message": "refused by the lab's proxy",
    })
}
