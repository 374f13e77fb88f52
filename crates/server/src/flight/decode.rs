//! Turns an incoming stream into batches. Arrow allocates whatever a message claims to need, and a failed allocation ends
//! the process, so each claim is checked first.

use std::io::{self, Read};
use std::panic::AssertUnwindSafe;

use arrow::ipc::{CompressionType, root_as_message};
use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::error::FlightError;
use arrow_flight::{FlightData, FlightDescriptor};
use futures::{StreamExt, TryStreamExt, stream};
use lz4_flex::frame::FrameDecoder;
use tonic::{Status, Streaming};

use super::Batches;
use crate::{Error, Result};

const MAX_ROWS: i64 = 4_000_000;
/// Of a batch, once its compression and its dictionaries are undone.
pub const MAX_EXPANDED_BYTES: usize = 256 << 20;

fn malformed() -> Error {
    Error::Invalid("this is not a valid Arrow stream".into())
}

pub fn too_large() -> Error {
    Error::Invalid(format!("a batch may expand to at most {} MiB", MAX_EXPANDED_BYTES >> 20))
}

/// The stream's descriptor, and its batches. Arrow can panic on a malformed message: that ends this stream alone.
pub async fn decode(mut messages: Streaming<FlightData>) -> Result<(FlightDescriptor, Batches)> {
    let mut first = messages.message().await?.ok_or(Error::Invalid("the stream is empty".into()))?;
    let descriptor = first.flight_descriptor.take().ok_or(Error::Invalid("the stream has no descriptor".into()))?;
    let messages = stream::iter([Ok(first)])
        .chain(messages)
        .try_filter(|message| std::future::ready(!message.data_header.is_empty()))
        .map(|message| Ok::<_, Status>(check_claims(message?)?));
    let batches = AssertUnwindSafe(FlightRecordBatchStream::new_from_flight_data(messages.map_err(FlightError::from)))
        .catch_unwind();
    Ok((descriptor, batches.map(move |batch| Ok(batch.map_err(|_| malformed())??)).boxed()))
}

fn check_claims(message: FlightData) -> Result<FlightData> {
    let header = root_as_message(&message.data_header).map_err(|_| malformed())?;
    let Some(batch) = header.header_as_record_batch().or_else(|| header.header_as_dictionary_batch()?.data()) else {
        return Ok(message);
    };
    let mut lengths = batch.nodes().into_iter().flatten().map(|node| node.length()).chain([batch.length()]);
    if lengths.any(|rows| !(0..=MAX_ROWS).contains(&rows)) {
        return Err(Error::Invalid(format!("a batch may have at most {MAX_ROWS} rows")));
    }
    let codec = batch.compression().map(|compression| compression.codec());
    let mut expanded = 0_usize;
    for buffer in batch.buffers().into_iter().flatten() {
        let within =
            || message.data_body.get(buffer.offset().try_into().ok()?..)?.get(..buffer.length().try_into().ok()?);
        let bytes = within().ok_or_else(malformed)?;
        // A compressed buffer begins with its plain length, or with -1 if it was left as it is.
        let packed = bytes.split_first_chunk().filter(|_| codec.is_some());
        let packed = packed.and_then(|(length, rest)| Some((usize::try_from(i64::from_le_bytes(*length)).ok()?, rest)));
        expanded = expanded.saturating_add(packed.map_or(bytes.len(), |(length, _)| length));
        if expanded > MAX_EXPANDED_BYTES {
            return Err(too_large());
        }
        // Arrow holds zstd to that length, but reads an LZ4 frame to its end.
        if let Some((length @ 1.., frame)) = packed.filter(|_| codec == Some(CompressionType::LZ4_FRAME)) {
            let found = io::copy(&mut FrameDecoder::new(frame).take(length as u64 + 1), &mut io::sink());
            found.ok().filter(|found| *found == length as u64).ok_or_else(malformed)?;
        }
    }
    if batch.variadicBufferCounts().into_iter().flatten().any(|count| !(0..=MAX_ROWS).contains(&count)) {
        return Err(malformed());
    }
    Ok(message)
}
