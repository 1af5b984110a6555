//! Generates `docs/settings.md`.

use super::{inert, node, topic};

const INTRODUCTION: &str = r#"# Settings

<!-- Generated from src/config by `ringmq settings > docs/settings.md`. -->

A setting can be given in four places. Each overrides those above it.

| Place | Example |
|---|---|
| The TOML file named by `--config` | `num.partitions = 6` |
| A variable: `RINGMQ_` and the key in capitals, with `_` for `.` | `RINGMQ_NUM_PARTITIONS=6` |
| A flag, for the settings that have one (`ringmq serve --help`) | `--memory 256MiB` |
| `--set`, of which the last wins | `--set num.partitions=6` |

`ringmq serve --check` prints each effective value with its source, and exits. An unknown key or
`RINGMQ_` variable is an error. Empty variables are ignored, as are those that Kubernetes adds for a
service, such as `RINGMQ_SERVICE_HOST`.

Keys in the file can be dotted, quoted or in tables:

```toml
data.dir = "/var/lib/ringmq"
cores = [0, "2-5"]
memory = "1.5g"
"num.partitions" = 6

[connections.max]
idle.ms = "5min"
```

| Kind | A bare number is | Units, in any case and with fractions |
|---|---|---|
| Size | bytes | powers of 1024: `KiB`, `MiB`, `GiB`, `TiB`, or `k`, `m`, `g`, `t`; powers of 1000: `kB`, `MB`, `GB`, `TB` |
| Duration | milliseconds | `ms`, `s`, `m` or `min`, `h`, `d`, `w` |

## Node settings

| Key | Default | Takes | Meaning |
|---|---|---|---|
"#;

const TOPIC_INTRODUCTION: &str = "
## Topic settings

These are given when a topic is created or altered, and apply at once. Each overrides a node setting,
and takes the same values.

| Key | Overrides |
|---|---|
";

const INERT_INTRODUCTION: &str = "
### Kafka's other topic settings

Applications pass these, so a topic accepts, stores and describes them, but they change nothing. Where
another value would be a false promise, only one is accepted.

| Key | Takes | Meaning |
|---|---|---|
";

/// The reference page of all settings, in Markdown.
pub fn reference_page() -> String {
    let mut page = INTRODUCTION.to_owned();
    for node::Declaration { key, default, expected, doc, .. } in node::DECLARATIONS {
        page += &format!("| `{key}` | `{default}` | {} | {} |\n", expected(), doc.trim());
    }
    page += TOPIC_INTRODUCTION;
    for topic in topic::DECLARATIONS {
        page += &format!("| `{}` | `{}` |\n", topic.key, topic.node().key);
    }
    page += INERT_INTRODUCTION;
    for inert in inert::DECLARATIONS {
        let takes = match (&inert.values, inert.default) {
            (Some(values), _) => (values.expected)(),

            (None, only) => format!("`{only}`"),
        };
        page += &format!("| `{}` | {takes} | {} |\n", inert.key, inert.doc());
    }
    page
}
