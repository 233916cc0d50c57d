//! A small Debian guest with systemd, of the host's own release so that the host's binaries run.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{output, run};

/// The guest gets this long before it counts as hung.
const PATIENCE: &str = "30m";
const KVM_PATIENCE: &str = "10s";

/// QEMU and the kernel come as they do for the vm backend, and busybox with them.
const UNPACK: &str = concat!(
    "apt-get update -qq
apt-get install -y -qq --no-install-recommends debootstrap cpio e2fsprogs xz-utils
set -- busybox-static
",
    include_str!("../../../crates/vm/src/unpack.sh")
);

/// Debian's kernel has its virtio drivers as modules, so it needs help to find its disk.
const INITRD: &str = r#"
cp "$(find ../tools -name busybox -type f -path '*/bin/*')" .
drivers='virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci virtio_blk overlay'
for driver in $drivers; do find ../tools -name "$driver.ko*" -exec cp {} . \;; done
find . -name '*.xz' -exec unxz {} +
cat > init <<INIT
#!/busybox sh
for driver in $drivers; do [ ! -e /\$driver.ko ] || /busybox insmod /\$driver.ko; done
/busybox mkdir -p /dev /system
/busybox mount -t devtmpfs devtmpfs /dev
/busybox mount -t ext4 /dev/vda /system
exec /busybox switch_root /system /sbin/init
INIT
chmod +x init
ls | cpio --quiet -o -H newc > ../initrd.cpio
"#;

/// A checkout may be in root's home, which must then let the other user through.
const BOOTSTRAP: &str = r#"
debootstrap --variant=minbase --include=systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,git \
  "$(. /etc/os-release && echo "$VERSION_CODENAME")" . > /dev/null
useradd --prefix "$PWD" --create-home tester
chmod 755 root
rm -f var/cache/apt/archives/*.deb
"#;

pub struct Machine {
    dir: PathBuf,
}

impl Machine {
    /// Does each step that has not been finished before.
    pub fn prepare(dir: &Path) -> Result<Machine> {
        let suits = Path::new("/etc/debian_version").exists() && cfg!(target_arch = "x86_64");
        let is_root = output(Command::new("id").arg("-u"))?.trim() == "0";
        ensure!(suits && is_root, "this task needs root on x86-64 Debian");
        for (name, script) in [("tools", UNPACK), ("initrd", INITRD), ("system", BOOTSTRAP)] {
            let (done, partial) = (dir.join(name), dir.join(format!("{name}.partial")));
            if !done.exists() {
                eprintln!("preparing {}", done.display());
                run(Command::new("rm").args(["-rf", "--one-file-system"]).arg(&partial))?;
                fs::create_dir_all(&partial)?;
                run(Command::new("sh").args(["-ec", script]).current_dir(&partial))?;
                fs::rename(partial, done)?;
            }
        }
        Ok(Machine { dir: dir.to_owned() })
    }

    /// The guest's files.
    pub fn system(&self) -> PathBuf {
        self.dir.join("system")
    }

    /// Makes a fresh disk, and returns the command that boots it with its console on stdout.
    pub fn boot(&self) -> Result<Command> {
        let mkfs = "rm -f disk.img; mkfs.ext4 -q -d system disk.img 4G";
        run(Command::new("sh").args(["-ec", mkfs]).current_dir(&self.dir))?;
        // With no disk the kernel gives up at once. Some machines' KVM opens, and never gets there.
        let mut trial = self.qemu("kvm", KVM_PATIENCE)?;
        let accelerator = if trial.output()?.status.success() { "kvm" } else { "tcg" };
        eprintln!("booting with the accelerator {accelerator}");
        let mut qemu = self.qemu(accelerator, PATIENCE)?;
        qemu.args([
            "-initrd",
            "initrd.cpio",
            "-drive",
            "file=disk.img,format=raw,if=virtio,cache=unsafe",
        ]);
        Ok(qemu)
    }

    fn qemu(&self, accelerator: &str, patience: &str) -> Result<Command> {
        let files = fs::read_dir(self.dir.join("tools/boot"))?.flatten();
        let mut kernels =
            files.filter(|file| file.file_name().as_encoded_bytes().starts_with(b"vmlinuz"));
        let kernel = kernels.next().context("the kernel's package holds no kernel")?.path();

        let mut qemu = Command::new("nice");
        qemu.args([
            "timeout",
            "--foreground",
            "--signal=KILL",
            patience,
            "tools/usr/bin/qemu-system-x86_64",
        ]);
        qemu.current_dir(&self.dir);
        qemu.env("LD_LIBRARY_PATH", "tools/usr/lib/x86_64-linux-gnu:tools/lib/x86_64-linux-gnu");
        qemu.env("QEMU_MODULE_DIR", "tools/usr/lib/x86_64-linux-gnu/qemu");
        qemu.args(["-accel", accelerator]);
        let options = "-M q35 -cpu max -m 2048 -nodefaults -no-user-config -no-reboot \
            -display none -serial stdio -L tools/usr/share/qemu -L tools/usr/share/seabios";
        qemu.args(options.split_whitespace()).arg("-kernel").arg(kernel).arg("-append");
        // The kernel's reports of what it killed would split the tests' lines.
        qemu.arg("console=ttyS0 loglevel=1 panic=-1 systemd.show_status=0 systemd.getty_auto=0");
        Ok(qemu)
    }
}
