//! Stores a small pack as loose objects (see gitformat-pack(5)).
//!
//! A push to one of 10,000 clusters is a few hundred bytes of differences to a tree of 400 kB. libgit2's indexer would
//! compress that tree into a new pack, which takes longer than the rest of the fetch, and leave a pack per commit.

use std::{
    collections::HashMap,
    fs,
    io::{Read as _, Write as _},
    path::Path,
};

use anyhow::{Context as _, bail, ensure};
use flate2::{Compression, bufread::ZlibDecoder, write::ZlibEncoder};
use git2::{ObjectFormat, ObjectType, Oid, Repository};

pub const MAX_PACK: usize = 1 << 20;
const MAX_OBJECTS: u32 = 500;
const MAX_UNPACKED: usize = 16 << 20;

/// The least that a file takes on disk.
pub const BLOCK: u64 = 4096;

/// Returns the disk space used. After an error, which may only mean "too large", the pack is for libgit2's indexer.
pub fn unpack(repository: &Repository, pack: &[u8]) -> anyhow::Result<u64> {
    let (odb, format) = (repository.odb()?, repository.object_format());
    let mut rest = pack.strip_prefix(b"PACK\0\0\0\x02").context("not a pack")?;
    let count = u32::from_be_bytes(take(&mut rest, 4)?.try_into()?);
    ensure!(count <= MAX_OBJECTS, "too many objects");
    let (mut by_offset, mut room, mut used) = (HashMap::new(), MAX_UNPACKED, 0);
    for _ in 0..count {
        let offset = pack.len() - rest.len();
        let first = byte(&mut rest)?;
        let high = if first & 0x80 == 0 { 0 } else { varint(&mut rest)? };
        let size = high.saturating_mul(16) | usize::from(first & 0xf);
        let base = match first >> 4 & 7 {
            6 => {
                let at = offset.checked_sub(distance(&mut rest)?);
                Some(*at.and_then(|at| by_offset.get(&at)).context("no base at that offset")?)
            }
            7 => Some(Oid::from_bytes(take(&mut rest, if format == ObjectFormat::Sha1 { 20 } else { 32 })?)?),
            _ => None,
        };
        ensure!(size <= room, "too large");
        let mut data = Vec::with_capacity(size);
        ZlibDecoder::new(&mut rest).take(size as u64 + 1).read_to_end(&mut data)?;
        ensure!(data.len() == size, "wrong size");
        let kind = match (base, first >> 4 & 7) {
            (Some(base), _) => {
                let base = odb.read(base)?;
                data = patch(base.data(), &data, room)?;
                base.kind()
            }
            (_, 1) => ObjectType::Commit,
            (_, 2) => ObjectType::Tree,
            (_, 3) => ObjectType::Blob,
            (_, 4) => ObjectType::Tag,
            _ => bail!("unknown kind of object"),
        };
        room -= data.len();
        let id = Oid::hash_object_ext(kind, &data, format)?;
        write_loose(repository.path(), id, kind, &data)?;
        by_offset.insert(offset, id);
        used += (data.len() as u64).next_multiple_of(BLOCK);
    }
    Ok(used)
}

/// Uncompressed, as it is about to be read back.
fn write_loose(git_dir: &Path, id: Oid, kind: ObjectType, data: &[u8]) -> anyhow::Result<()> {
    let mut stored = ZlibEncoder::new(Vec::with_capacity(data.len() + 256), Compression::none());
    write!(stored, "{} {}\0", kind.str(), data.len())?;
    stored.write_all(data)?;
    let name = id.to_string();
    let (folder, name) = name.split_at(2);
    let (folder, incoming) = (git_dir.join("objects").join(folder), git_dir.join("objects/incoming"));
    fs::create_dir_all(&folder)?;
    fs::write(&incoming, stored.finish()?)?;
    Ok(fs::rename(incoming, folder.join(name))?)
}

/// Applies a delta: a series of ranges to copy from `base` and of bytes to insert.
fn patch(base: &[u8], mut delta: &[u8], room: usize) -> anyhow::Result<Vec<u8>> {
    ensure!(varint(&mut delta)? == base.len(), "wrong base");
    let size = varint(&mut delta)?;
    ensure!(size <= room, "too large");
    let mut result = Vec::with_capacity(size);
    while let Some(&instruction) = delta.split_off_first() {
        let piece = if instruction & 0x80 == 0 {
            take(&mut delta, instruction.into())?
        } else {
            // Each of the low seven bits says whether one byte of the offset (4) or the length (3) follows.
            let mut fields = 0u64;
            for bit in (0..7).filter(|bit| instruction >> bit & 1 == 1) {
                fields |= u64::from(byte(&mut delta)?) << (8 * bit);
            }
            let length = if fields >> 32 == 0 { 0x10000 } else { (fields >> 32) as usize };
            base.get(fields as u32 as usize..).and_then(|from| from.get(..length)).context("copy beyond the base")?
        };
        ensure!(result.len() + piece.len() <= size, "wrong size");
        result.extend_from_slice(piece);
    }
    ensure!(result.len() == size, "wrong size");
    Ok(result)
}

fn take<'a>(rest: &mut &'a [u8], count: usize) -> anyhow::Result<&'a [u8]> {
    rest.split_off(..count).context("cut short")
}

fn byte(rest: &mut &[u8]) -> anyhow::Result<u8> {
    rest.split_off_first().copied().context("cut short")
}

/// Seven bits a byte, lowest first.
fn varint(rest: &mut &[u8]) -> anyhow::Result<usize> {
    let mut value = 0;
    for shift in [0, 7, 14, 21] {
        let next = byte(rest)?;
        value |= usize::from(next & 0x7f) << shift;
        if next & 0x80 == 0 {
            return Ok(value);
        }
    }
    bail!("too large")
}

/// Seven bits a byte, highest first, with each longer form starting where the shorter one ends.
fn distance(rest: &mut &[u8]) -> anyhow::Result<usize> {
    let mut value = 0;
    while value <= MAX_PACK {
        let next = byte(rest)?;
        value = value << 7 | usize::from(next & 0x7f);
        if next & 0x80 == 0 {
            return Ok(value);
        }
        value += 1;
    }
    bail!("too far")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn repository() -> (tempfile::TempDir, Repository) {
        super::super::configure();
        let folder = tempfile::tempdir().unwrap();
        let repository = Repository::init_bare(&folder).unwrap();
        (folder, repository)
    }

    /// Blobs that are alike enough to be packed as deltas.
    fn packed(seed: u64) -> (Vec<Oid>, Vec<u8>) {
        let ((_folder, from), mut random) = (repository(), fastrand::Rng::with_seed(seed));
        let mut content: Vec<u8> = (0..200_000).map(|_| random.u8(..)).collect();
        let (mut builder, mut ids, mut pack) = (from.packbuilder().unwrap(), Vec::new(), git2::Buf::new());
        for _ in 0..5 {
            content.insert(random.usize(..content.len()), 7);
            ids.push(from.blob(&content).unwrap());
            builder.insert_object(*ids.last().unwrap(), Some("file")).unwrap();
        }
        builder.write_buf(&mut pack).unwrap();
        assert!(pack.len() < 300_000, "no deltas");
        (ids, pack.to_vec())
    }

    #[test]
    fn deltas_come_out_as_the_objects_that_went_in() {
        let ((ids, pack), (_folder, to)) = (packed(1), repository());
        unpack(&to, &pack).unwrap();
        for id in ids {
            assert_eq!(Oid::hash_object(ObjectType::Blob, to.find_blob(id).unwrap().content()).unwrap(), id);
        }
    }

    #[test]
    fn a_damaged_pack_is_an_error_or_lacks_the_damaged_object() {
        let ((ids, pack), mut random) = (packed(2), fastrand::Rng::with_seed(3));
        for _ in 0..20 {
            let ((_folder, to), mut damaged) = (repository(), pack.clone());
            damaged[pack.len() - random.usize(30..300)] ^= 1 << random.u8(..3);
            let stored = unpack(&to, &damaged).is_ok().then(|| ids.iter().filter_map(|id| to.find_blob(*id).ok()));
            for blob in stored.into_iter().flatten() {
                assert_eq!(Oid::hash_object(ObjectType::Blob, blob.content()).unwrap(), blob.id());
            }
        }
    }

    proptest! {
        #[test]
        fn no_delta_gives_more_than_it_declares(size in 0u8..128, instructions: Vec<u8>) {
            let delta = [&[64, size], &instructions[..]].concat();
            prop_assert!(patch(&[0; 64], &delta, 100).map_or(true, |result| result.len() == usize::from(size) && size <= 100));
        }
    }
}
