//! Keeps the table of APIs in `docs/kafka.md` current.

use std::fs;

use super::SERVED;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/kafka.md");
const HEADING: &str = "| API | Key | Versions |\n|---|---|---|\n";

fn rows() -> String {
    let mut served = SERVED.to_vec();
    served.sort_by_key(|&(api, _)| api as i16);
    let rows = served.into_iter().map(|(api, versions)| {
        let last = (versions.max > versions.min).then(|| format!("-{}", versions.max));
        format!("| {api:?} | {} | {}{} |\n", api as i16, versions.min, last.unwrap_or_default())
    });
    rows.collect()
}

#[test]
fn the_kafka_page_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (before, rest) = page.split_once(HEADING).unwrap();
    let after: String = rest.split_inclusive('\n').skip_while(|row| row.starts_with('|')).collect();
    let current = format!("{before}{HEADING}{}{after}", rows());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(PAGE, current).unwrap();
    }
    assert!(page == current, "run `UPDATE_DOCS=1 cargo test --lib kafka_page`");
}
