//! [`Data`] as bytes, for the socket between Julia's process and the [worker](crate::worker).
//!
//! A value is a tag and then its parts. Both ends are the same library, so numbers are in the machine's own order.

use std::io::{self, Read};

use crate::reply::Data;

const NOTHING: u8 = 0;
const BOOL: u8 = 1;
const STRING: u8 = 2;
const VECTOR: u8 = 3;
pub const RECORD: u8 = 4;

fn put_bytes(output: &mut Vec<u8>, bytes: &[u8]) {
    output.extend(bytes.len().to_ne_bytes());
    output.extend(bytes);
}

pub fn encode(data: &Data, output: &mut Vec<u8>) {
    match data {
        Data::Nothing => output.push(NOTHING),
        Data::Bool(flag) => output.extend([BOOL, u8::from(*flag)]),
        Data::String(bytes) => {
            output.push(STRING);
            put_bytes(output, bytes);
        }
        Data::Vector(elements) => {
            output.push(VECTOR);
            output.extend(elements.len().to_ne_bytes());
            for element in elements {
                encode(element, output);
            }
        }
        Data::Record(name, fields) => {
            output.push(RECORD);
            put_bytes(output, name.as_bytes());
            output.extend(fields.len().to_ne_bytes());
            for (field, value) in fields {
                put_bytes(output, field.as_bytes());
                encode(value, output);
            }
        }
        Data::Int(_) | Data::Pointer(_) | Data::Object(_) => unreachable!("the worker is sent no numbers or addresses"),
    }
}

fn array<const N: usize>(input: &mut dyn Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn length(input: &mut dyn Read) -> io::Result<usize> {
    array(input).map(usize::from_ne_bytes)
}

fn bytes(input: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length(input)?];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn name(input: &mut dyn Read) -> io::Result<String> {
    String::from_utf8(bytes(input)?).map_err(io::Error::other)
}

pub fn decode(input: &mut dyn Read) -> io::Result<Data> {
    Ok(match array(input)? {
        [NOTHING] => Data::Nothing,
        [BOOL] => Data::Bool(array(input)? != [0]),
        [STRING] => Data::String(bytes(input)?),
        [VECTOR] => Data::Vector((0..length(input)?).map(|_| decode(input)).collect::<io::Result<_>>()?),
        [RECORD] => {
            let record = name(input)?;
            let fields = (0..length(input)?).map(|_| Ok((name(input)?, decode(input)?)));
            Data::Record(record, fields.collect::<io::Result<_>>()?)
        }
        _ => return Err(io::ErrorKind::InvalidData.into()),
    })
}
