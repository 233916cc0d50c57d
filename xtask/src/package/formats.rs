//! One prefix, with `bin` and `share`, packed in three ways.

use std::env::consts::ARCH;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::binary::{Binary, VERSION};
use super::{read, write};
use crate::shell::{checkout, output, run};

const TO_DEBIAN: &str = r#"
cp -a "$prefix/." usr
install -D -m 644 -t usr/lib/systemd/system "$deploy/systemd/outboard.service"
install -D -m 644 "$deploy/systemd/outboard.sysusers" usr/lib/sysusers.d/outboard.conf
install -D -m 755 -t DEBIAN "$deploy"/debian/postinst "$deploy"/debian/prerm
mv usr/share/zsh/site-functions usr/share/zsh/vendor-completions
mv usr/share/doc/outboard/LICENSE usr/share/doc/outboard/copyright
gzip -9n usr/share/man/man1/*
find usr -type f -print0 | sort -z | xargs -0 md5sum > DEBIAN/md5sums
echo "Installed-Size: $(du -sk --apparent-size usr | cut -f1)" >> DEBIAN/control
chmod -R u=rwX,go=rX .
dpkg-deb --root-owner-group -Zzstd -z9 --build . "$package" > /dev/null
"#;

struct Packer<'a> {
    binary: &'a Binary,
    prefix: &'a Path,
    out: &'a Path,
    /// Of every file, so that the same binary and commit give the same packages.
    time: String,
}

pub fn pack_all(binary: &Binary, prefix: &Path, out: &Path) -> Result<Vec<PathBuf>> {
    let of_commit =
        |_| output(Command::new("git").args(["log", "-1", "--format=%ct"]).current_dir(checkout()));
    let time = std::env::var("SOURCE_DATE_EPOCH").or_else(of_commit)?.trim().to_owned();
    run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(prefix))?;
    let packer = &Packer { binary, prefix, out, time };
    std::thread::scope(|scope| {
        let packing = [Packer::archive, Packer::debian, Packer::wheel];
        let threads = packing.map(|pack| scope.spawn(move || pack(packer)));
        threads.into_iter().map(|thread| thread.join().ok().context("packing panicked")?).collect()
    })
}

impl Packer<'_> {
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("SOURCE_DATE_EPOCH", &self.time);
        command
    }

    fn archive(&self) -> Result<PathBuf> {
        let name = format!("outboard-{VERSION}-{ARCH}-linux");
        let archive = self.out.join(format!("{name}.tar.gz"));
        let mut tar = self.command("tar");
        tar.args([
            "--create",
            "--gzip",
            "--sort=name",
            "--owner=0",
            "--group=0",
            "--numeric-owner",
        ]);
        tar.args([format!("--mtime=@{}", self.time), format!("--transform=s,^[.],{name},")]);
        run(tar.arg("--file").arg(&archive).arg(".").current_dir(self.prefix))?;
        Ok(archive)
    }

    fn debian(&self) -> Result<PathBuf> {
        let (root, deploy) = (self.prefix.with_file_name("debian"), checkout().join("deploy"));
        let architecture = output(Command::new("dpkg").arg("--print-architecture"))?;
        let control = read(&deploy.join("debian/control"))?
            .replace("VERSION", &VERSION.replace('-', "~"))
            .replace("ARCHITECTURE", architecture.trim())
            .replace("GLIBC", &format!("2.{}", self.binary.glibc));
        write(&root.join("DEBIAN/control"), &control)?;
        let profile = read(&checkout().join("crates/sandbox/src/profile.apparmor"))?;
        let profile = profile.replace("NAME", "outboard").replace("PROGRAM", "/usr/bin/outboard");
        write(&root.join("usr/share/outboard/apparmor"), &profile)?;

        let package = self.out.join(format!("outboard_{VERSION}_{}.deb", architecture.trim()));
        let mut shell = self.command("sh");
        shell.env("prefix", self.prefix).env("deploy", deploy).env("package", &package);
        run(shell.args(["-ec", TO_DEBIAN]).current_dir(root))?;
        Ok(package)
    }

    fn wheel(&self) -> Result<PathBuf> {
        let mut pip = self.command("python3");
        pip.args(["-m", "pip", "wheel", "--quiet", "--disable-pip-version-check", "--no-deps"]);
        pip.env("OUTBOARD_BINARY", &self.binary.path);
        pip.env("OUTBOARD_WHEEL_SHARE", self.prefix.join("share"));
        pip.env("OUTBOARD_WHEEL_PLATFORM", format!("manylinux_2_{}_{ARCH}", self.binary.glibc));
        run(pip.arg("--wheel-dir").args([self.out, checkout()]))?;
        let mut files = fs::read_dir(self.out)?.flatten().map(|file| file.path());
        files
            .find(|file| file.extension().is_some_and(|it| it == "whl"))
            .context("pip made no wheel")
    }
}
