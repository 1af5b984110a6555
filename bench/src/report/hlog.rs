//! The HdrHistogram interval log: nanoseconds, tagged by what was timed.

use std::time::Duration;

use anyhow::{Result, anyhow};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use hdrhistogram::serialization::{Deserializer, V2DeflateSerializer};

use crate::meter::Measurement;

pub fn render(measurement: &Measurement) -> Result<Vec<u8>> {
    let (mut log, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let mut builder = IntervalLogWriterBuilder::new();
    builder.add_comment("ringmq-bench latencies in nanoseconds").with_max_value_divisor(1e6);
    if let Some(started) = measurement.started {
        builder.with_start_time(started).with_base_time(started);
    }
    let mut writer = builder.begin_log_with(&mut log, &mut serializer)?;
    for entry in &measurement.histograms {
        let histogram: Histogram<u64> = Deserializer::new().deserialize(&mut &entry.encoded[..])?;
        let [start, length] =
            [entry.interval.start_seconds, entry.interval.seconds].map(Duration::from_secs_f64);
        writer
            .write_histogram(&histogram, start, length, Tag::new(entry.span.name()))
            .map_err(|error| anyhow!("cannot encode a histogram: {error}"))?;
    }
    Ok(log)
}
