//! Rot on the device, under a page cache that still has the right bytes.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use strandline_engine::{Batch, Engine};

use crate::child::in_mount_namespace;
use crate::fixture::waiting::{wait, wait_until};
use crate::fixture::{at, create, files, log, small_engine};

const VALUE: &[u8] = b"a value that lies nowhere else on the device";

fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

fn find_value(image: &Path) -> Option<u64> {
    let bytes = fs::read(image).unwrap();
    let found = bytes.windows(VALUE.len()).position(|bytes| bytes == VALUE);
    found.map(|position| position as u64)
}

fn after_a_pass(dir: &Path) -> Engine {
    let (engine, _) = small_engine(dir)
        .scrub_delay(Duration::ZERO)
        .open()
        .unwrap();
    wait_until("it is scrubbed", || engine.metrics().scrub_passes > 0);
    engine
}

#[test]
#[ignore = "mounts an image, which takes root and e2fsprogs"]
fn the_scrub_sees_past_the_cache_and_mends_from_it_or_else_marks_the_damage() {
    in_mount_namespace(|| {
        let temp = tempfile::tempdir().unwrap();
        let [image, volume] = ["image", "volume"].map(|name| temp.path().join(name));
        let device = File::create(&image).unwrap();
        device.set_len(4 << 20).unwrap();
        fs::create_dir(&volume).unwrap();
        run(Command::new("mkfs.ext4").arg("-q").arg(&image));
        let mount = || run(Command::new("mount").arg("-oloop").args([&image, &volume]));
        let unmount = || run(Command::new("umount").arg(&volume));
        mount();

        let dir = volume.join("data");
        // Past the journal, which would hold a second copy.
        let (engine, _) = small_engine(&dir).direct_sync_bytes(1).open().unwrap();
        let batch = Batch::builder().record(None, Some(VALUE)).build().unwrap();
        wait(wait(create(&engine, "a-0").submit(batch)).unwrap()).unwrap();
        wait(log(&engine, "a-0").roll()).unwrap();
        engine.close().unwrap();
        drop(engine);
        let position = find_value(&image).unwrap();
        let rot = || device.write_all_at(b"A", position).unwrap();

        let segment = files::with_extension(&dir.join("a-0"), "log").remove(0);
        let sound = fs::read(&segment).unwrap();
        rot();
        assert!(fs::read(&segment).unwrap() == sound, "it is not cached");
        let engine = after_a_pass(&dir);
        assert_eq!(engine.metrics().scrub_rewrites, 1);
        assert_eq!(log(&engine, "a-0").health().damage, None);
        assert_eq!(find_value(&image), Some(position));
        engine.close().unwrap();
        drop(engine);

        unmount();
        rot();
        mount();
        let engine = after_a_pass(&dir);
        assert_eq!(engine.metrics().scrub_rewrites, 0);
        assert_eq!(log(&engine, "a-0").health().damage.unwrap().path, segment);
        assert!(log(&engine, "a-0").read(at(0), 1).is_err());
        engine.close().unwrap();
        drop(engine);
        unmount();
    });
}
