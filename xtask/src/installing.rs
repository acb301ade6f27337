//! Installs tachos both ways from a copy of the sources, deletes those, and records with what was installed.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::build;

pub fn check(shell: &Shell) -> Result<()> {
    let example = build(shell, &["test", "--workspace", "--no-run"])?("heat")?;
    let scratch = tempfile::tempdir()?;
    let (scratch, checkout) = (scratch.path(), scratch.path().join("checkout"));
    let files = cmd!(shell, "git ls-files -z --cached --others --exclude-standard").read()?;
    for file in files.split('\0').filter(|file| shell.current_dir().join(file).is_file()) {
        shell.write_file(checkout.join(file), shell.read_binary_file(file)?)?;
    }
    let _in_checkout = shell.push_dir(&checkout);
    cmd!(shell, "git init --quiet").run()?;
    cmd!(shell, "git add --all").run()?;
    cmd!(shell, "git -c user.name=xtask -c user.email= -c commit.gpgsign=false commit --quiet --message Copy").run()?;
    // Both installs share their dependencies' builds.
    let target = scratch.join("target");
    let _target = shell.push_env("CARGO_TARGET_DIR", &target);
    // The embedded libraries are always built as releases.
    let quick = [("DEV_OPT_LEVEL", "0"), ("DEV_DEBUG", "0"), ("RELEASE_OPT_LEVEL", "0"), ("RELEASE_LTO", "off")];
    let _unoptimised = quick.map(|(setting, value)| shell.push_env(format!("CARGO_PROFILE_{setting}"), value));
    cmd!(shell, "cargo install --quiet --debug --locked --root {scratch}/from-git --git file://{checkout} tachos")
        .run()?;
    cmd!(shell, "cargo package --quiet --locked --workspace --exclude xtask --no-verify").run()?;

    let _in_scratch = shell.push_dir(scratch);
    shell.remove_path(&checkout)?;
    let unpacked = shell.create_dir("unpacked")?;
    let mut patches = Vec::new();
    for package in
        shell.read_dir(target.join("package"))?.iter().filter(|file| file.extension() == Some("crate".as_ref()))
    {
        let versioned = package.file_name().unwrap_or_default().to_string_lossy();
        let name = versioned.rsplit_once('-').unwrap_or_default().0;
        let folder = shell.create_dir(unpacked.join(name))?;
        cmd!(shell, "tar -xf {package} -C {folder} --strip-components 1").quiet().run()?;
        patches.extend((name != "tachos").then(|| format!("--config=patch.crates-io.{name}.path={folder:?}")));
    }
    // The lock file takes the patches and keeps its versions, so that no dependency is built again.
    let patches = &patches;
    cmd!(shell, "cargo metadata --quiet --format-version 1 --manifest-path unpacked/tachos/Cargo.toml {patches...}")
        .read()?;
    cmd!(shell, "cargo install --quiet --debug --locked --root from-package --path unpacked/tachos {patches...}")
        .run()?;
    shell.remove_path(unpacked)?;
    shell.remove_path(&target)?;
    ["from-git", "from-package"].iter().try_for_each(|root| records(shell, &scratch.join(root), &example))
}

fn records(shell: &Shell, root: &Path, example: &Path) -> Result<()> {
    cmd!(shell, "{root}/bin/tachos record --quiet -- {example}").env("XDG_CACHE_HOME", root.join("cache")).run()?;
    let steps = cmd!(shell, "sqlite3 tachos.db").arg("SELECT count(*) FROM regions WHERE name = 'step'").read()?;
    ensure!(steps == "4000", "the tachos in {} recorded {steps} of 4000 steps", root.display());
    Ok(())
}
