//! What happens to files: they are cut short, and bytes are lost, repeated or changed.

use fastrand::Rng;

pub fn damaged(rng: &mut Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..rng.usize(1..4) {
        if bytes.len() < 8 {
            break;
        }
        let start = rng.usize(4..bytes.len());
        let end = bytes.len().min(start + 4 * rng.usize(1..8));
        match rng.u8(..10) {
            0 => bytes.truncate(start & !3),
            1 => drop(bytes.drain(start..end)),
            2 => drop(bytes.splice(start..start, bytes[start..end].to_vec())),
            3 => bytes[start..end].fill(*rng.choice(b"\x00\xFF{\"").expect("a byte")),
            4 | 5 => bytes[start] = rng.u8(..),
            _ => bytes[start] ^= 1 << rng.u8(..8),
        }
    }
    bytes
}
