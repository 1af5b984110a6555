use super::*;

#[track_caller]
fn assert_invalid(batch: &Bytes, cause: &str) {
    match check(batch) {
        Err(BatchError::Invalid(text)) if text.contains(cause) => {}
        other => panic!("expected {cause:?}, got {other:?}"),
    }
}

#[test]
fn framing() {
    let batch = batch_of(Codec::None, b"value");
    for end in 0..batch.len() {
        assert_eq!(check(&batch.slice(..end)), Err(BatchError::Truncated));
    }
    assert_invalid(&batch.repeat(2).into(), "exactly one batch");
    for magic in [0, 1] {
        let short = overwritten(&batch, MAGIC_AT, &[magic]).slice(..30);
        assert_eq!(check(&short), Err(BatchError::OldFormat(magic)));
    }
    for (at, byte) in [(8, 0x80), (11, 48), (MAGIC_AT, 3), (FLAGS_AT, 5), (batch.len() - 2, 0)] {
        let mut damaged = batch.to_vec();
        damaged[at] = byte;
        assert!(matches!(check(&damaged.into()), Err(BatchError::Corrupt(_))), "byte {at}");
    }
}

#[test]
fn attributes_and_producers() {
    let batch = batch_of(Codec::None, b"value");
    let flagged = |flags| overwritten(&batch, FLAGS_AT, &[flags]);
    assert_eq!(check(&flagged(0x08)), Err(BatchError::ClaimsLogAppendTime));
    assert_eq!(
        check(&flagged(0x10)),
        Err(BatchError::Invalid("it is transactional, but has no producer id"))
    );
    assert_invalid(&flagged(0x30), "control");
    for (epoch, sequence) in [(-1, 0), (0, -1)] {
        let stamp = ProducerStamp {
            id: ProducerId(0),
            epoch: ProducerEpoch(epoch),
            first_sequence: Sequence(sequence),
        };
        let batch =
            BatchBuilder::new(Codec::None).producer(stamp).push(NOW, None, None, &[]).finish();
        assert_invalid(&batch, "negative sequence or epoch");
    }
}

#[test]
fn counts_and_offsets() {
    for codec in Codec::ALL {
        let batch =
            BatchBuilder::new(codec).push(NOW, None, None, &[]).push(NOW, None, None, &[]).finish();
        let counted = |count: i32, last_delta: i32| {
            let batch = overwritten(&batch, RECORD_COUNT_AT, &count.to_be_bytes());
            overwritten(&batch, LAST_OFFSET_DELTA_AT, &last_delta.to_be_bytes())
        };
        assert_invalid(&BatchBuilder::new(codec).finish(), "no records");
        assert_invalid(&counted(-1, 1), "negative");
        assert_invalid(&counted(2, i32::MAX), "offset range");
        assert_invalid(&counted(1, 0), "bytes follow");
        assert_invalid(&counted(i32::MAX, i32::MAX - 1), "fewer");
    }
}

#[test]
fn malformed_records() {
    let batch = batch_of(Codec::None, b"");
    let holding = |record: &[u8]| repacked(&batch, Codec::None, |_| record.to_vec());
    assert!(check(&holding(&[12, 0, 0, 0, 1, 1, 0])).is_ok());
    assert_invalid(&holding(&[12, 0, 0, 2, 1, 1, 0]), "offset deltas");
    let cases: [&[u8]; 6] = [
        &[1, 0, 0, 0, 1, 1, 0],        // a negative length
        &[12, 0, 0, 0, 3, 1, 0],       // a key of length -2
        &[12, 0, 0, 0, 1, 1, 1],       // a negative header count
        &[12, 0, 0, 0, 1, 1, 2],       // a missing header
        &[16, 0, 0, 0, 1, 1, 2, 1, 1], // a null header name
        &[14, 0, 0, 0, 1, 1, 0, 0],    // a spare byte
    ];
    for record in cases {
        assert_invalid(&holding(record), "disagree");
    }
}

#[test]
fn rules() {
    let batch = batch_of(Codec::Zstd, b"value");
    let under = |rules| CheckedBatch::check(batch.clone(), &rules).map(drop);
    let bytes = batch.len();
    assert_eq!(
        under(Rules { max_batch_bytes: bytes, max_decompressed_bytes: 12, ..RULES }),
        Ok(())
    );
    assert_eq!(
        under(Rules { max_batch_bytes: bytes - 1, ..RULES }),
        Err(BatchError::TooLarge { bytes, limit: bytes - 1 })
    );
    assert_eq!(
        under(Rules { max_decompressed_bytes: 11, ..RULES }),
        Err(BatchError::InflatesTooFar { limit: 11 })
    );
    assert_eq!(under(Rules { allow_zstd: false, ..RULES }), Err(BatchError::ZstdNotAllowed));
    assert!(under(Rules { require_keys: true, ..RULES }).unwrap_err().to_string().contains("key"));

    let rules = Rules { timestamp_before_max_ms: 10, timestamp_after_max_ms: 20, ..RULES };
    let at = |time| {
        let batch = BatchBuilder::new(Codec::None).push(Timestamp(time), None, None, &[]).finish();
        CheckedBatch::check(batch, &rules)
    };
    for time in [NOW.0 - 10, NOW.0 + 20, -1] {
        assert_eq!(at(time).unwrap().max_timestamp(), Timestamp(time));
    }
    for time in [NOW.0 - 11, NOW.0 + 21, i64::MIN] {
        assert!(matches!(at(time), Err(BatchError::TimestampOutOfRange { .. })));
    }
}
