//! Each guard is tested beside something like it that is allowed.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::os::unix::net::{SocketAddr, UnixListener};

use outboard_wire::file::{FileCall, FileReply, ReadInput, WriteInput};
use outboard_wire::scan::{Area, AreaPath, Listing};

use crate::fixture::*;

#[tokio::test]
async fn a_symlink_leads_nowhere_outside() {
    let fixture = Fixture::new();
    let canary = fixture.write("outside/canary", "secret");
    fixture.write("state/copy/workspace/inside", "public");
    symlink(&canary, fixture.workspace().join("out")).unwrap();
    symlink(canary.parent().unwrap(), fixture.workspace().join("dir")).unwrap();
    symlink("inside", fixture.workspace().join("in")).unwrap();
    let sandbox = fixture.launch().await;
    let guest = sandbox.guest();

    let read = |path: &str| {
        guest.file(
            FileCall::Read(ReadInput { file_path: path.into(), ..Default::default() }),
            "/workspace",
        )
    };
    assert!(matches!(read("in").await.unwrap(), FileReply::Text(text) if text.contains("public")));
    assert!(matches!(read("out").await.unwrap(), FileReply::Error(_)));
    guest
        .file(
            FileCall::Write(WriteInput { file_path: "out".into(), content: "x".into() }),
            "/workspace",
        )
        .await
        .unwrap();
    run(&sandbox, "echo x > dir/canary").await;
    assert_eq!(fs::read_to_string(&canary).unwrap(), "secret");

    let at = |path: &str| AreaPath { area: Area::Workspace, path: path.into() };
    assert!(guest.fetch(&at("inside")).await.is_ok());
    for path in ["in", "dir/canary", "../etc/hosts", "/etc/hosts"] {
        assert!(guest.fetch(&at(path)).await.is_err(), "{path}");
    }
    assert_eq!(guest.list(&[at("dir")]).await.unwrap(), [Listing::Gone]);
    assert_eq!(guest.read_link(&at("in")).await.unwrap(), b"inside");
}

#[tokio::test]
async fn no_variable_descriptor_or_home_file_leaks_in() {
    let mut fixture = Fixture::new();
    fixture.set("SOME_API_KEY", "canary-variable");
    fixture.set("TZ", "Europe/Berlin");
    fixture.spec.env.push(("ASKED".into(), "for".into()));
    let leaky = File::open(fixture.write("home/.ssh/canary-file", "canary")).unwrap();
    rustix::io::fcntl_setfd(&leaky, rustix::io::FdFlags::empty()).unwrap();
    let sandbox = fixture.launch().await;

    let seen =
        ok(&sandbox, "env; cat /proc/*/environ /proc/*/cmdline; ls -lR /proc/*/fd; ls -AR ~; true")
            .await;
    assert!(
        seen.contains("TZ=Europe/Berlin")
            && seen.contains("ASKED=for")
            && seen.contains(".gitconfig")
    );
    assert!(
        !seen.contains("canary") && !seen.contains("CARGO_") && !seen.contains("socket:"),
        "{seen}"
    );
    refused(&sandbox, &format!("cat <&{}", leaky.as_raw_fd()), "Bad file descriptor").await;
    assert_eq!(ok(&sandbox, "echo /proc/[0-9]*").await.split(' ').count(), 2);
}

#[tokio::test]
async fn the_guest_is_out_of_the_agents_reach() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    ok(&sandbox, "cat /proc/$$/environ; ls /proc/$$/fd/0").await;
    for part in ["environ", "mem", "fd/0", "root/usr"] {
        refused(&sandbox, &format!("cat /proc/1/{part}"), "Permission denied").await;
    }
    ok(&sandbox, "kill -STOP 1; kill -KILL 1; true").await;
    let status =
        ok(&sandbox, "grep -hE '^(Cap|NoNewPrivs|Seccomp:)' /proc/1/status /proc/self/status")
            .await;
    assert_eq!(status.matches("\t0000000000000000").count(), 10, "{status}");
    assert_eq!(status.matches("NoNewPrivs:\t1\nSeccomp:\t2").count(), 2, "{status}");
}

#[tokio::test]
async fn only_the_workspace_and_scratch_space_are_writable() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    ok(&sandbox, "for dir in . /mnt/session /tmp /var/tmp /dev/shm ~; do mkdir $dir/a $dir/b && touch $dir/a/f && ln $dir/a/f $dir/b/ && mv $dir/a $dir/b/ || exit; done").await;
    for path in
        ["/new", "/usr/new", "/etc/passwd", "/dev/new", "/mnt/new", "/proc/sys/kernel/hostname"]
    {
        let (code, output) = run(&sandbox, &format!("echo > {path}")).await;
        assert!(
            code != 0 && (output.contains("Read-only") || output.contains("denied")),
            "{path}: {output}"
        );
    }
    assert_eq!(
        ok(&sandbox, "ls /var; ls /run /etc/shadow /etc/ssh /etc/ssl/private 2> /dev/null; true")
            .await,
        "tmp\n"
    );
}

#[tokio::test]
async fn host_sockets_are_unreachable_and_the_sandboxs_own_work() {
    let fixture = Fixture::new();
    let (path, name) =
        (fixture.root.join("home/socket"), format!("outboard-test{}", fixture.root.display()));
    let _by_path = UnixListener::bind(&path).unwrap();
    chmod(&path, 0o777);
    let _by_name =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let by_port = TcpListener::bind("127.0.0.1:0").unwrap();
    let sandbox = fixture.launch().await;

    for (family, address) in [
        ("AF_UNIX", format!("pack_sockaddr_un(q({}))", path.display())),
        ("AF_UNIX", format!("pack_sockaddr_un(chr(0) . q({name}))")),
        (
            "AF_INET",
            format!("pack_sockaddr_in({}, INADDR_LOOPBACK)", by_port.local_addr().unwrap().port()),
        ),
    ] {
        // Perl pads an abstract name to the whole structure, and Rust does not.
        let address = if address.contains("chr(0)") {
            format!("substr({address}, 0, {})", name.len() + 3)
        } else {
            address
        };
        let listen = format!(
            "socket(S, {family}, SOCK_STREAM, 0); bind(S, {address}) && listen(S, 1) or die $!;"
        );
        let connect = format!(
            "socket(C, {family}, SOCK_STREAM, 0); connect(C, {address}) or die qq(unreachable)"
        );
        refused(&sandbox, &format!("perl -MSocket -e '{connect}'"), "unreachable").await;
        ok(&sandbox, &format!("perl -MSocket -e '{listen} {connect}'")).await;
    }
}

#[tokio::test]
async fn dangerous_system_calls_are_filtered() {
    use libc::*;
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    // Where a call is filtered, the kernel itself would have given another answer.
    for (call, args, errno) in [
        (SYS_unshare, [CLONE_NEWUSER, 0], EPERM),
        (SYS_unshare, [CLONE_FILES, 0], 0),
        (SYS_clone, [CLONE_NEWUSER | CLONE_FS, 0], EPERM),
        (SYS_clone3, [0, 0], ENOSYS),
        (SYS_io_uring_setup, [0, 0], ENOSYS),
        (SYS_mount, [0, 0], EPERM),
        (SYS_setns, [-1, 0], EPERM),
        (SYS_keyctl, [-1, 0], EPERM),
        (SYS_open_tree, [-1, 0], EPERM),
        (SYS_ioctl, [0, TIOCSTI as i32], EPERM),
        (SYS_ioctl, [0, TIOCGPGRP as i32], ENOTTY),
        (SYS_socket, [AF_PACKET, SOCK_RAW], EAFNOSUPPORT),
        (SYS_socket, [AF_NETLINK, SOCK_RAW], 0),
        (SYS_ptrace, [PTRACE_TRACEME as i32, 0], 0),
    ] {
        let text = format!(
            "perl -e 'print syscall({call}, {}, {}, 0, 0, 0) < 0 ? $! + 0 : 0'; true",
            args[0], args[1]
        );
        assert_eq!(ok(&sandbox, &text).await, errno.to_string(), "call {call} with {args:?}");
    }
}

#[tokio::test]
async fn root_lends_none_of_its_access() {
    let mut fixture = Fixture::new();
    fixture.write("tools/bin/public", "public");
    chmod(&fixture.write("tools/bin/owners", "owners"), 0o600);
    let shared = fixture.write("objects/pack", "pack");
    chmod(&shared, 0o600);
    fixture.set("PATH", fixture.root.join("tools/bin"));
    fixture.spec.mounts.shared.push((fixture.root.join("objects"), "/mnt/git/0".into()));
    let sandbox = fixture.launch().await;

    let tools = fixture.root.join("tools/bin").display().to_string();
    assert_eq!(
        ok(&sandbox, &format!("cat {tools}/public /mnt/git/0/pack; touch made")).await,
        "publicpack"
    );
    assert_eq!(run(&sandbox, &format!("cat {tools}/owners")).await.0 == 0, !is_root());
    refused(&sandbox, "touch /mnt/git/0/pack", "Read-only").await;
    let ours = rustix::process::geteuid().as_raw();
    assert_eq!(fs::metadata(fixture.workspace().join("made")).unwrap().uid(), ours);
    let status = fs::read_to_string(format!("/proc/{}/status", sandbox.pid())).unwrap();
    assert_eq!(status.contains(&format!("Uid:\t{ours}\t")), !is_root(), "{status}");
}

#[tokio::test]
async fn an_overlay_leaves_the_project_whole_whoever_owns_it() {
    let fixture = Fixture::overlay();
    let file = fixture.write("project/src/main", "original");
    let owner = if is_root() { Rerun::UID } else { rustix::process::geteuid().as_raw() };
    for path in file.ancestors().take(3).filter(|_| is_root()) {
        chown(path, Some(owner), Some(owner)).unwrap();
    }
    let sandbox = fixture.launch().await;
    let text = format!(
        "echo -n +more >> src/main; cat {}; rm -r src; touch new; ls; id -u",
        file.display()
    );
    assert_eq!(ok(&sandbox, &text).await, format!("original+morenew\n{owner}\n"));
    sandbox.stop().await;
    assert_eq!(fs::read_to_string(&file).unwrap(), "original");
    assert_eq!(fs::read_dir(&fixture.spec.project).unwrap().count(), 1);
    assert!(fixture.workspace().join("new").exists());
}

#[tokio::test]
async fn private_directories_are_covered_wherever_they_would_show() {
    let mut fixture = Fixture::overlay();
    for dir in ["project", "home/.pyenv"] {
        fixture.write(&format!("{dir}/state/log"), "canary");
        fixture.write(&format!("{dir}/other/log"), "public");
        fixture.spec.private.push(fixture.root.join(dir).join("state"));
    }
    fixture.spec.private.push(fixture.root.join("project/absent"));
    let sandbox = fixture.launch().await;
    let text = format!("cat {{/workspace,{},~/.pyenv}}/*/log", fixture.spec.project.display());
    assert_eq!(ok(&sandbox, &text).await, "public".repeat(3));
    assert_eq!(fs::read_dir(fixture.workspace()).unwrap().count(), 0);
}

#[tokio::test]
async fn no_mount_point_is_made_in_the_workspace() {
    let mut fixture = Fixture::new();
    fixture.spec.mounts.shared.push((fixture.root.join("project"), "/workspace/objects".into()));
    let error = fixture.native().launch(fixture.spec.clone()).await.err().unwrap();
    assert!(error.to_string().contains("/workspace/objects"), "{error}");
    assert_eq!(fs::read_dir(fixture.workspace()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_project_in_an_awkward_place_still_gets_a_sandbox() {
    let mut fixture = Fixture::new();
    let home = fixture.root.join("home");
    for project in [
        "/",
        "/workspace",
        "/workspace/sub",
        "/mnt",
        "/proc/x",
        "/tmp",
        "/usr",
        "/usr/bin",
        "/usr/lib",
        "/usr/gone",
        home.to_str().unwrap(),
    ] {
        fixture.spec.project = project.into();
        assert_eq!(
            ok(&fixture.launch().await, "touch /tmp/a ~/b; ls /workspace /usr/bin/env").await,
            "/usr/bin/env\n\n/workspace:\n"
        );
    }
}

#[tokio::test]
async fn an_unusable_home_is_replaced() {
    for home in ["", "/", "/bin", "/usr/nonexistent", "/workspace/home", "relative"] {
        let mut fixture = Fixture::new();
        fixture.set("HOME", home);
        assert_eq!(ok(&fixture.launch().await, "touch ~/file; echo ~").await, "/home/agent\n");
    }
}

/// The guest's own executable is the one file outside its root that a path still leads to.
#[tokio::test]
async fn landlock_stops_what_the_mounts_do_not() {
    let fixture = Fixture::new();
    let sandbox = fixture.launch().await;
    let read = async |path: &str| {
        let call = FileCall::Read(ReadInput { file_path: path.into(), ..Default::default() });
        format!("{:?}", sandbox.guest().file(call, "/").await.unwrap()).to_lowercase()
    };
    assert!(!read("/usr/bin/env").await.contains("denied"));
    let refusal = read("/proc/self/exe").await;
    assert!(refusal.contains("denied"), "{refusal}");
}
