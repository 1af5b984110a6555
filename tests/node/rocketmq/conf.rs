//! RocketMQ's `broker.conf`, as people save it.

use ringmq::config::{Argument, Settings};

use crate::support::{assert_says, scratch_dir};

const CLEAN: &str = "# comment\nbrokerName=broker-a\nbrokerId=0\nbrokerIP1=192.0.2.1\n\
    namesrvAddr=a:9876;b:9876\nstorePathCommitLog=/a/log,/b/log\nstorePathRootDir=/c/store\n\
    flushDiskType=ASYNC_FLUSH\nbrokerRole=ASYNC_MASTER\nfileReservedTime=48\n\
    mapedFileSizeCommitLog=1073741824\nmessageDelayLevel=1s 5m\ndeleteWhen=04\n\
    sendMessageThreadPoolNums=8\nsendMessageThreadPoolNums=16\nkafka.port=off\nauth=off\n";

fn load(file: impl AsRef<[u8]>, set: &[(&str, &str)]) -> Result<Settings, String> {
    let directory = scratch_dir();
    let path = directory.path().join("broker.conf");
    std::fs::write(&path, file).unwrap();
    let argument =
        |it: &(&str, &str)| Argument { flag: "--set", key: it.0.into(), value: it.1.into() };
    let arguments: Vec<_> = set.iter().map(argument).collect();
    Settings::load(Some(&path), [], &arguments).map_err(|error| error.to_string())
}

fn values(settings: Result<Settings, String>) -> String {
    let described = settings.unwrap().describe();
    described.iter().map(|it| format!("\n{}={};", it.key, it.value)).collect()
}

#[test]
fn keys_map_to_settings_however_the_file_was_saved() {
    let clean = values(load(CLEAN, &[]));
    let expected = "rocketmq.broker.name=broker-a; advertise=192.0.2.1; host=0.0.0.0; \
        rocketmq.name.servers=a:9876,b:9876; data.dir=/a/log; data.extra.dirs=/b/log; \
        index.dir=/c/store/consumequeue; flush=async; rocketmq.acks=leader; log.retention.ms=2d; \
        log.segment.bytes=1GiB; kafka.port=off;";
    assert_says(&clean, &expected.split(' ').collect::<Vec<_>>());
    let note = load(CLEAN, &[]).unwrap().sources.note_on_ignored().unwrap();
    assert!(note.ends_with(": brokerId, deleteWhen, sendMessageThreadPoolNums"), "{note}");

    let exposed = load(CLEAN.replace("auth=off", ""), &[]).unwrap_err();
    assert_says(&exposed, &["0.0.0.0", "auth=required", "auth=off"]);
    assert_says(&load(CLEAN, &[("peers", "a,b")]).unwrap_err(), &["peer.tls.ca", "peer.auth=off"]);

    let gbk = [b"# \xb4\xe6\xb4\xa2\x95\x5c\n", CLEAN.as_bytes()].concat();
    assert_eq!(values(load(gbk, &[])), clean);
    for variant in [
        format!("\u{feff}{}", CLEAN.replace('\n', " \r\n")),
        CLEAN.replace('=', "\t= ").replace('\n', "\r"),
        CLEAN.replace('=', ":"),
        CLEAN.replace(':', "\\:").replace("1s ", "1s \\\n   "),
    ] {
        assert_eq!(values(load(&variant, &[])), clean, "{variant:?}");
    }
    let set = [("storePathConsumeQueue", "/d"), ("flushDiskType", "SYNC_FLUSH")];
    assert_says(&values(load(CLEAN, &set)), &["index.dir=/d;", "flush=sync;"]);
}

#[test]
fn refusals_name_the_line_and_the_cure() {
    for (file, part) in [
        (&b"brokerId=1"[..], "--peers"),
        (b"brokerRole=SLAVE", "--peers"),
        (b"flushDiskType=FAST", "SYNC_FLUSH or ASYNC_FLUSH"),
        (b"listenPort=x", "for listenPort"),
        (b"flushDiskTyp=SYNC_FLUSH", "did you mean flushDiskType?"),
        (b"aclEnable=yes", "true or false"),
        (b"storePathRootDir=/\xb4\xe6", "not UTF-8"),
    ] {
        assert_says(&load(file, &[]).unwrap_err(), &["broker.conf:1", part]);
    }
    load("brokerId=1", &[("peers", "a,b")]).unwrap();
    load("brokerId=1", &[("brokerId", "0")]).unwrap();
}
