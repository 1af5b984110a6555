use kafka_protocol::protocol::StrBytes;
use kafka_protocol::records as reference;

use super::*;

#[test]
fn varints_round_trip_and_refuse_overflow() {
    for_seeds(2000, |rng| {
        let (unsigned, signed) = (rng.u64(..) >> rng.u32(..64), rng.i64(..) >> rng.u32(..64));
        let mut bytes = Vec::new();
        varint::put_u64(&mut bytes, unsigned);
        assert_eq!(varint::take_u64(&mut &bytes[..bytes.len() - 1]), None);
        assert_eq!(varint::take_u32(&mut &bytes[..]), u32::try_from(unsigned).ok());
        varint::put_i64(&mut bytes, signed);
        assert_eq!(bytes.len(), varint::len_u64(unsigned) + varint::len_i64(signed));
        let input = &mut &bytes[..];
        assert_eq!(varint::take_u64(input), Some(unsigned));
        assert_eq!(varint::take_i32(&mut &**input), i32::try_from(signed).ok());
        assert_eq!(varint::take_i64(input), Some(signed));
        assert!(input.is_empty());
    });
    assert_eq!(varint::take_u64(&mut &[[0xff; 9].as_slice(), &[2]].concat()[..]), None);
    assert_eq!(varint::take_u64(&mut &[0x80; 11][..]), None);
}

#[test]
fn every_codec_round_trips_under_any_budget() {
    for_seeds(60, |rng| {
        let sent = random_records(rng, 100_000);
        for codec in Codec::ALL {
            assert_eq!(codec.to_string().parse(), Ok(codec));
            let batch = build(codec, &sent);
            let budget = rng.usize(..5000) >> rng.u32(..12);
            let checked = check_in_steps(&batch, &RULES, budget).0.unwrap();
            assert_eq!(checked.bytes().as_ptr(), batch.as_ptr(), "the batch was copied");
            assert_eq!(checked.record_count() as usize, sent.len());
            assert_eq!(Some(checked.max_timestamp()), sent.iter().map(|r| r.timestamp).max());
            assert_eq!(BatchHeader::parse(&batch).unwrap().codec(), codec);
            assert_eq!(records(&batch, usize::MAX).unwrap(), sent);
        }
    });
}

#[test]
fn an_uncompressed_check_allocates_nothing() {
    let batch = build(Codec::None, &random_records(&mut Rng::with_seed(1), 1000));
    let shared = batch.clone();
    let allocations = allocation_counter::measure(|| assert!(check(&shared).is_ok()));
    assert_eq!(allocations.count_total, 0);
}

#[test]
fn another_implementation_agrees_in_both_directions() {
    for_seeds(200, |rng| {
        let mut sent = random_records(rng, 1000);
        let stamp = ProducerStamp {
            id: ProducerId(rng.i64(0..)),
            epoch: ProducerEpoch(rng.i16(0..)),
            first_sequence: Sequence(rng.i32(0..1 << 30)),
        };
        let mut builder = BatchBuilder::new(Codec::None);
        for record in &mut sent {
            let headers: Vec<_> =
                record.headers.iter().map(|(n, v)| (&n[..], v.as_deref())).collect();
            builder.push(
                record.timestamp,
                record.key.as_deref(),
                record.value.as_deref(),
                &headers,
            );
            record.offset.0 += 500;
        }
        let mut ours = builder.producer(stamp).finish().to_vec();
        place(&mut ours, Offset(500), Term(7));

        let expected: Vec<_> = (sent.iter().zip(stamp.first_sequence.0..))
            .map(|(record, sequence)| reference::Record {
                transactional: false,
                control: false,
                delete_horizon: false,
                partition_leader_epoch: 7,
                producer_id: stamp.id.0,
                producer_epoch: stamp.epoch.0,
                timestamp_type: reference::TimestampType::Creation,
                offset: record.offset.0,
                sequence,
                timestamp: record.timestamp.0,
                key: record.key.clone(),
                value: record.value.clone(),
                headers: (record.headers.iter().cloned())
                    .map(|(name, value)| (StrBytes::from_utf8(name).unwrap(), value))
                    .collect(),
            })
            .collect();
        let decoded = reference::RecordBatchDecoder::decode(&mut Bytes::from(ours)).unwrap();
        assert_eq!(decoded.records, expected);

        let mut theirs = Vec::new();
        let options = reference::RecordEncodeOptions {
            version: 2,
            compression: reference::Compression::None,
        };
        reference::RecordBatchEncoder::encode(&mut theirs, &expected, &options).unwrap();
        let checked = check(&theirs.into()).unwrap();
        assert_eq!(checked.producer(), Some(stamp));
        assert_eq!(BatchHeader::parse(checked.bytes()).unwrap().leader_epoch(), Some(Term(7)));
        assert_eq!(records(checked.bytes(), 0).unwrap(), sent);
    });
}

fn mutate(rng: &mut Rng, batch: &mut Vec<u8>, from: usize) {
    for _ in 0..rng.u8(1..4) {
        let at = rng.usize(from..batch.len());
        match rng.u8(..8) {
            0 => batch.truncate(at.max(BATCH_HEADER_BYTES) + 1),
            1 => batch.insert(at, rng.u8(..)),
            2 => batch[at..].iter_mut().take(rng.usize(..12)).for_each(|byte| *byte = 0xff),
            3 => batch[at] = rng.u8(..5),
            _ => batch[at] ^= 1 << rng.u8(..8),
        }
    }
}

#[test]
fn a_mutated_batch_is_refused_or_readable() {
    let (mut accepted, mut refused) = (0, 0);
    for_seeds(200, |rng| {
        for codec in Codec::ALL {
            let original = build(codec, &random_records(rng, 300));
            for _ in 0..20 {
                let batch = edited(&original, |batch| mutate(rng, batch, 0));
                let _ = (records(&batch, 1 << 20), search(&batch, NOW, Offset(1), 100));
                match check_in_steps(&batch, &RULES, 100).0 {
                    Ok(checked) => {
                        let read = records(checked.bytes(), usize::MAX).unwrap();
                        assert_eq!(read.len(), checked.record_count() as usize);
                        accepted += 1;
                    }
                    Err(_) => refused += 1,
                }
            }
            assert!(check(&original).is_ok(), "a failure left a decoder dirty");
        }
    });
    assert!(accepted > 500 && refused > 500, "{accepted} accepted, {refused} refused");
}

#[test]
fn streaming_and_in_place_checks_agree_on_mutated_records() {
    for_seeds(5000, |rng| {
        let original = build(Codec::None, &random_records(rng, 50));
        let plain = edited(&original, |batch| mutate(rng, batch, BATCH_HEADER_BYTES));
        let packed = repacked(&plain, Codec::Snappy, compression::raw_snappy);
        let streamed = check_in_steps(&packed, &RULES, rng.usize(1..8)).0;
        let time = |batch: CheckedBatch| batch.max_timestamp();
        assert_eq!(streamed.ok().map(time), check(&plain).ok().map(time));
    });
}

#[test]
fn time_search_finds_the_first_match() {
    for_seeds(100, |rng| {
        let sent = random_records(rng, 2000);
        for codec in Codec::ALL {
            let mut batch = build(codec, &sent).to_vec();
            place(&mut batch, Offset(100), Term(1));
            let batch = Bytes::from(batch);
            for _ in 0..10 {
                let target = Timestamp(sent[rng.usize(..sent.len())].timestamp.0 + rng.i64(-1..=1));
                let from = rng.i64(-2..13);
                let expected = (sent.iter())
                    .find(|record| record.offset.0 >= from && record.timestamp >= target)
                    .map_or(Search::Absent, |r| {
                        Search::Found(Offset(100 + r.offset.0), r.timestamp)
                    });
                assert_eq!(
                    search(&batch, target, Offset(100 + from), rng.usize(..300)),
                    Ok(expected)
                );
            }
        }
    });
}

#[test]
fn a_wrong_max_timestamp_is_corrected() {
    for codec in Codec::ALL {
        let batch = build(codec, &random_records(&mut Rng::with_seed(2), 100));
        for claimed in [-1, 5, i64::MAX] {
            let wrong = overwritten(&batch, MAX_TIMESTAMP_AT, &claimed.to_be_bytes());
            assert_eq!(check(&wrong), Ok(check(&batch).unwrap()));
        }
    }
}

#[test]
fn log_append_time_replaces_every_timestamp() {
    for codec in Codec::ALL {
        let mut builder = BatchBuilder::new(codec);
        builder.push(Timestamp(i64::MAX), None, None, &[]).push(Timestamp(3), None, None, &[]);
        let rules = Rules { log_append_time: true, ..RULES };
        let checked = CheckedBatch::check(builder.finish(), &rules).unwrap();
        assert_eq!(checked.max_timestamp(), NOW);
        let batch = checked.into_bytes();
        assert!(records(&batch, 100).unwrap().iter().all(|record| record.timestamp == NOW));
        assert_eq!(search(&batch, NOW, Offset(1), 1), Ok(Search::Found(Offset(1), NOW)));
        assert_eq!(search(&batch, Timestamp(NOW.0 + 1), Offset(0), 1), Ok(Search::Absent));
    }
}

#[test]
fn split_tells_a_partial_batch_from_the_end() {
    let (first, second) = (batch_of(Codec::None, b"a"), batch_of(Codec::Gzip, b"b"));
    let both = [&first[..], &second].concat();
    let parts = |bytes| split(bytes).map(|part| part.map(|h| h.bytes())).collect::<Vec<_>>();
    assert_eq!(parts(&both), [Ok(&first[..]), Ok(&second[..])]);
    for end in first.len() + 1..both.len() {
        assert_eq!(parts(&both[..end]), [Ok(&first[..]), Err(BatchError::Truncated)]);
    }
}
