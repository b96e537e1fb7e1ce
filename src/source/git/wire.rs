//! The client's half of git's fetch protocol, version 0, which every host speaks (see gitprotocol-pack(5)).
//!
//! The commits that the clone has are named in the same message as the one wanted, so there is no negotiation.

use std::{
    fmt::Write as _,
    io::{self, Read},
    time::Instant,
};

use anyhow::{Context as _, ensure};
use git2::Oid;

use super::{full_names, no_such_reference, parse_id};
use crate::source::process::one_line;

const WISHES: [&str; 6] =
    ["multi_ack_detailed", "side-band-64k", "thin-pack", "ofs-delta", "no-progress", "object-format=sha256"];

pub trait Transport: Send {
    fn connect(&mut self, deadline: Instant) -> anyhow::Result<Box<dyn Session>>;
}

/// Reads as the server's list of references, and after `send` as its answer.
pub trait Session: Read {
    fn send(&mut self, request: &[u8], deadline: Instant) -> anyhow::Result<()>;
    /// Returns what the transport itself has to say about a failure.
    fn close(self: Box<Self>, succeeded: bool) -> Option<String>;
}

pub struct Offer {
    pub tip: Oid,
    wants: Vec<Oid>,
    capabilities: String,
}

impl Offer {
    pub fn read(mut server: impl Read, reference: &str) -> anyhow::Result<Self> {
        let (names, pinned) = (full_names(reference), parse_id(reference));
        let (mut line, mut capabilities, mut best, mut tips) = (Vec::new(), String::new(), None, Vec::new());
        let mut in_preamble = false;
        while read_packet(&mut server, &mut line)? || std::mem::take(&mut in_preamble) {
            let text = String::from_utf8_lossy(&line);
            in_preamble |= text.starts_with("# service=");
            let (text, offered) = text.trim_end().split_once('\0').unwrap_or((text.trim_end(), ""));
            capabilities.push_str(offered);
            let Some((id, name)) = text.split_once(' ') else { continue };
            if let Some(rank) = names.iter().position(|wanted| wanted == name) {
                best = best.into_iter().chain(parse_id(id).map(|id| (rank, id))).min();
            }
            if pinned.is_some() && (name.starts_with("refs/heads/") || name.starts_with("refs/tags/")) {
                tips.extend(parse_id(id).filter(|_| !name.ends_with("^{}")));
            }
        }
        let tip = pinned.or(best.map(|(_, id)| id)).with_context(|| no_such_reference(reference))?;
        let mut offer = Self { tip, wants: vec![tip], capabilities };
        // Not every server lets a commit be asked for by its id; it is then somewhere behind a branch or a tag.
        if !tips.is_empty() && !tips.contains(&tip) && !offer.can("allow-reachable-sha1-in-want") {
            offer.wants = tips;
        }
        ensure!(offer.can("side-band-64k"), "the server lacks git's side-band-64k capability");
        Ok(offer)
    }

    fn can(&self, capability: &str) -> bool {
        self.capabilities.split(' ').any(|offered| offered == capability)
    }

    pub fn request(&self, haves: &[Oid]) -> String {
        let packet = |request: &mut String, line: &str| writeln!(request, "{:04x}{line}", line.len() + 5).unwrap_or(());
        let mut wishes: String = WISHES.iter().filter(|wish| self.can(wish)).flat_map(|wish| [" ", wish]).collect();
        let mut request = String::new();
        for want in &self.wants {
            packet(&mut request, &format!("want {want}{}", std::mem::take(&mut wishes)));
        }
        request.push_str("0000");
        for have in haves {
            packet(&mut request, &format!("have {have}"));
        }
        packet(&mut request, "done");
        request
    }
}

/// The pack inside the server's answer.
pub struct Pack<R> {
    server: R,
    packet: io::Cursor<Vec<u8>>,
    ended: bool,
}

impl<R: Read> Pack<R> {
    pub fn new(server: R) -> Self {
        Self { server, packet: io::Cursor::default(), ended: false }
    }
}

impl<R: Read> Read for Pack<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.ended && self.packet.position() >= self.packet.get_ref().len() as u64 {
            self.ended = !read_packet(&mut self.server, self.packet.get_mut())?;
            // Band 1 is the pack and band 3 an error. Progress and acknowledgements are of no use.
            let start = match self.packet.get_ref().split_first() {
                Some((1, _)) => 1,
                Some((3, message)) => return Err(refusal(message)),
                _ => self.packet.get_ref().len(),
            };
            self.packet.set_position(start as u64);
        }
        self.packet.read(buffer)
    }
}

/// False for a flush packet.
fn read_packet(server: &mut impl Read, content: &mut Vec<u8>) -> io::Result<bool> {
    let mut fill = |buffer: &mut [u8]| {
        server.read_exact(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("the server hung up"),
            _ => error,
        })
    };
    let (mut digits, mut length) = ([0; 4], [0; 2]);
    fill(&mut digits)?;
    hex::decode_to_slice(digits, &mut length).map_err(|_| io::Error::other("the server does not speak git"))?;
    let length = usize::from(u16::from_be_bytes(length));
    content.resize(length.saturating_sub(4), 0);
    fill(content)?;
    content.strip_prefix(b"ERR ").map_or(Ok(length != 0), |message| Err(refusal(message)))
}

fn refusal(message: &[u8]) -> io::Error {
    io::Error::other(format!("the server says: {}", one_line(&String::from_utf8_lossy(message))))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn packets(lines: &[&str]) -> Vec<u8> {
        let packet = |line: &&str| format!("{:04x}{line}", if line.is_empty() { 0 } else { line.len() + 4 });
        lines.iter().map(packet).collect::<String>().into()
    }

    #[test]
    fn a_branch_wins_over_a_tag_and_only_offered_capabilities_are_asked_for() {
        super::super::configure();
        let (a, b) = ("a".repeat(40), "b".repeat(40));
        let (tag, branch) = (format!("{a} refs/tags/x\0side-band-64k thin-pack\n"), format!("{b} refs/heads/x\n"));
        let listing = packets(&["# service=git-upload-pack\n", "", &tag, &branch, ""]);
        let request = Offer::read(&*listing, "x").unwrap().request(&[parse_id(&a).unwrap()]);
        assert_eq!(request, format!("004awant {b} side-band-64k thin-pack\n00000032have {a}\n0009done\n"));
    }

    #[test]
    fn a_pack_is_whole_or_an_error() {
        let read = |lines: &[&str]| io::read_to_string(Pack::new(&*packets(lines))).map_err(|error| error.to_string());
        assert_eq!(read(&["NAK\n", "\x01PA", "\x02counting", "\x01", "\x01CK", ""]).unwrap(), "PACK");
        assert_eq!(read(&["NAK\n", "\x01PA"]).unwrap_err(), "the server hung up");
        assert_eq!(read(&["\x01PA", "\x03out of\nmemory"]).unwrap_err(), "the server says: out of memory");
    }

    proptest! {
        #[test]
        fn noise_is_no_offer(noise in "(000[0-9]|0010|ERR |[ -~\0]){0,30}") {
            prop_assert!(Offer::read(noise.as_bytes(), "main").is_err());
        }
    }
}
