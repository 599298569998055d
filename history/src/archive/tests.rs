use ring::signature::Ed25519KeyPair;

use super::{line::Origin, write::Writer, *};

fn archive(key: Option<&SigningKey>, text: &str) -> Vec<String> {
    let mut bytes = Vec::new();
    let mut writer = Writer::begin(&mut bytes, Begin::default(), key.cloned()).unwrap();
    let mut events = writer.next_lines();
    for sequence in 1..=5 {
        let origin = Origin { sequence, stored: Default::default(), subject: "sys.a.b.c.d" };
        events.push(&origin, format!(r#"{{"data":"{text}"}}"#).as_bytes());
    }
    writer.write(events).unwrap();
    writer.finish(Default::default()).unwrap();
    String::from_utf8(bytes).unwrap().split_inclusive('\n').map(str::to_owned).collect()
}

fn corruption(name: &str, bytes: impl AsRef<[u8]>) -> Option<Corruption> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    let mut reader = match Reader::open(&folder.path().join(name)) {
        Ok(reader) => reader,
        Err(error) => return Some(error.downcast().unwrap()),
    };
    std::iter::repeat_with(|| reader.advance()).find(|result| *result != Ok(true)).unwrap().err()
}

fn after(edit: impl FnOnce(&mut Vec<String>)) -> Option<Corruption> {
    let mut lines = archive(Some(&key(1)), "one");
    edit(&mut lines);
    corruption("a.jsonl", lines.concat())
}

fn key(seed: u8) -> SigningKey {
    SigningKey(Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap().into())
}

#[test]
fn the_first_line_that_was_altered_removed_moved_or_added_is_named() {
    assert_eq!(after(|_| ()), None);
    for at in 1..6 {
        let number = at as u64 + 1;
        assert_eq!(after(|lines| lines[at] = lines[at].replace("one", "two")), Some(Corruption::Altered(number)));
        assert_eq!(after(|lines| drop(lines.remove(at))), Some(Corruption::Removed(number)));
        assert_eq!(after(|lines| lines.swap(at, 6)), Some(Corruption::Moved(number, 7)));
        assert_eq!(after(|lines| lines.insert(at, lines[0].clone())), Some(Corruption::Added(number)));
    }
    assert_eq!(after(|lines| drop(lines.remove(0))), Some(Corruption::Removed(1)));
    assert_eq!(after(|lines| lines.push("{}".into())), Some(Corruption::Added(9)));
}

#[test]
fn every_cut_and_every_changed_byte_is_noticed() {
    let whole = archive(Some(&key(1)), "one").concat().into_bytes();
    let mut random = fastrand::Rng::with_seed(5);
    let packed = zstd::encode_all(&whole[..], 1).unwrap();
    assert_eq!(corruption("a.ZST", &packed), None);
    for _ in 0..300 {
        let cut = corruption("a.jsonl", &whole[..random.usize(..whole.len() - 1)]);
        assert!(matches!(cut, Some(Corruption::Truncated(_) | Corruption::NotAnArchive)), "{cut:?}");
        assert!(corruption("a.zst", &packed[..random.usize(..packed.len())]).is_some());
        let mut changed = whole.clone();
        let at = random.usize(..whole.len() - 1);
        changed[at] ^= 1 << random.u8(..8);
        assert!(corruption("a.jsonl", changed).is_some(), "byte {at}");
    }
}

#[test]
fn a_signature_fits_only_its_own_archive_and_key() {
    let one = key(1);
    let chain = [b'a'; 64];
    assert!(one.public().signed(&chain, &one.sign(&chain)));
    assert!(!key(2).public().signed(&chain, &one.sign(&chain)) && !one.public().signed(&[b'b'; 64], &one.sign(&chain)));
    assert_eq!(after(|lines| drop(lines.pop())), Some(Corruption::Truncated(7)));

    // Someone who alters a line and computes every chain anew.
    let mut lines = line::UnchainedLines::after(0);
    for text in archive(Some(&one), "one") {
        let rest = format!("{{{}", text.trim_end().splitn(6, ',').last().unwrap().replace("one", "two"));
        let subject = line::Line::parse(text.as_bytes()).unwrap().subject;
        lines.push(&Origin { sequence: 0, stored: Default::default(), subject }, rest.as_bytes());
    }
    let rewritten = lines.chained(&mut [b'0'; 64]);
    assert_eq!(corruption("a.jsonl", rewritten), Some(Corruption::BadSignature));
}

#[test]
fn a_windows_copy_is_whole_and_a_later_format_or_an_endless_line_is_refused() {
    let text = archive(None, "one").concat();
    assert_eq!(corruption("a.jsonl", format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))), None);
    assert_eq!(corruption("a.jsonl", text.replace("\"format\":1", "\"format\":2")), Some(Corruption::NewerFormat(2)));
    assert_eq!(
        corruption("a.zst", zstd::encode_all(&vec![b'a'; 70 << 20][..], 1).unwrap()),
        Some(Corruption::TooLong(1))
    );
}
