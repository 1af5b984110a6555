//! The request guard against `kafka-protocol`'s encoder and decoder. A binary of its own, because
//! it counts allocations.

mod requests;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::messages::ApiKey;
use requests::{Api, apis};
use ringmq::kafka::shape::{MAX_BYTES_PER_ELEMENT, ShapeError, check};

/// Runs `case` for each API, version and seed. A failing test's output ends with all three.
fn for_requests(seeds: u64, mut case: impl FnMut(&Api, i16, &mut Rng)) {
    for api in apis() {
        for version in api.versions.min..=api.versions.max {
            for seed in 0..seeds {
                println!("{:?} v{version} seed {seed}", api.key);
                case(&api, version, &mut Rng::with_seed(seed));
            }
        }
    }
}

fn frame(api: ApiKey, version: i16, body: &[u8]) -> Vec<u8> {
    let tags: &[u8] = if api.request_header_version(version) == 2 { &[0] } else { &[] };
    [&(api as i16).to_be_bytes()[..], &version.to_be_bytes(), &[0; 6], tags, body].concat()
}

#[test]
fn encoded_requests_are_counted_exactly_and_walked_to_their_end() {
    for_requests(50, |api, version, rng| {
        let (mut frame, elements) = (api.generate)(rng, version);
        let allocations = allocation_counter::measure(|| {
            assert_eq!(check(api.key, version, &frame, elements), Ok(elements));
        });
        assert_eq!(allocations.count_total, 0);
        if let Some(limit) = elements.checked_sub(1) {
            assert_eq!(
                check(api.key, version, &frame, limit),
                Err(ShapeError::TooManyElements { limit })
            );
        }
        for end in 0..frame.len() {
            assert_eq!(
                check(api.key, version, &frame[..end], elements),
                Err(ShapeError::Truncated)
            );
        }
        frame.extend([1, 0, 0]);
        assert_eq!(check(api.key, version, &frame, elements), Ok(elements));
    });
}

#[test]
fn mutated_frames_that_pass_decode_within_their_charge() {
    let (mut decoded, mut refused) = (0, 0);
    for_requests(40, |api, version, rng| {
        let (original, _) = (api.generate)(rng, version);
        for _ in 0..50 {
            let mut frame = original.clone();
            for _ in 0..rng.u8(1..4) {
                let at = rng.usize(4..frame.len());
                match rng.u8(..6) {
                    0 => drop(frame.remove(at)),
                    1 => frame.insert(at, rng.u8(..)),
                    2 => drop(frame.splice(at..=at, [0xff, 0xff, 0xff, 0xff, rng.u8(..)])),
                    3 => frame[at] = rng.u8(..4),
                    _ => frame[at] ^= 1 << rng.u8(..8),
                }
            }
            let Ok(elements) = check(api.key, version, &frame, 1000) else {
                refused += 1;
                continue;
            };
            let frame = Bytes::from(frame);
            let shared = frame.clone();
            let mut accepted = false;
            let allocations =
                allocation_counter::measure(|| accepted = (api.decode)(shared, version));
            // An error has a message, and a backtrace if the environment asks for them.
            let error_bytes = if accepted { 0 } else { 16 << 10 };
            let charge = elements * MAX_BYTES_PER_ELEMENT + error_bytes;
            assert!(allocations.bytes_max <= charge as u64, "{allocations:?} for {frame:?}");
            decoded += usize::from(accepted);
        }
    });
    assert!(decoded > 10_000 && refused > 10_000, "{decoded} decoded, {refused} refused");
}

#[test]
fn only_the_tested_apis_and_the_decoders_versions_pass() {
    let apis = apis();
    for key in ApiKey::iter() {
        let Some(api) = apis.iter().find(|api| api.key == key) else {
            assert_eq!(check(key, 0, &[], 10), Err(ShapeError::UnsupportedApi(key)));
            continue;
        };
        // The node's own code reads one more version of these; `tests/node/share` sends it.
        let newer =
            [ApiKey::ShareFetch, ApiKey::ShareAcknowledge, ApiKey::DescribeShareGroupOffsets];
        for version in
            [api.versions.min - 1, api.versions.max + 1 + i16::from(newer.contains(&key))]
        {
            assert_eq!(
                check(key, version, &[], 10),
                Err(ShapeError::UnsupportedVersion(key, version))
            );
        }
    }
    let other = frame(ApiKey::Metadata, 1, &[0; 4]);
    assert!(matches!(check(ApiKey::ApiVersions, 1, &other, 10), Err(ShapeError::Malformed(_))));
}

#[test]
fn impossible_lengths_are_refused() {
    let metadata = |version, body: &[u8]| {
        check(ApiKey::Metadata, version, &frame(ApiKey::Metadata, version, body), usize::MAX)
    };
    assert_eq!(metadata(1, &i32::MAX.to_be_bytes()), Err(ShapeError::Truncated));
    assert_eq!(metadata(9, &[0xff, 0xff, 0xff, 0xff, 0x0f]), Err(ShapeError::Truncated));
    for (version, body) in [
        (1, &(-2_i32).to_be_bytes()[..]),
        (9, &[0x81, 0x80, 0x80, 0x80, 0x80, 0, 0, 0, 0, 0]),
        (9, &[2, 0x81, 0x80, 0x02]),
    ] {
        assert!(matches!(metadata(version, body), Err(ShapeError::Malformed(_))), "{body:?}");
    }
}

#[test]
fn a_known_tagged_field_must_fill_its_declared_size() {
    let with_cluster_id = |size: u8| {
        let body = [&[0; 25][..], &[1, 1, 1], &[1, 0, size, 2, b'c', 0]].concat();
        check(ApiKey::Fetch, 12, &frame(ApiKey::Fetch, 12, &body), 10)
    };
    assert_eq!(with_cluster_id(1), Err(ShapeError::Truncated));
    assert_eq!(with_cluster_id(2), Ok(1));
    assert!(matches!(with_cluster_id(3), Err(ShapeError::Malformed(_))));
}
