use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;

use crate::arguments::{Arguments, Install};
use crate::utilities::Utility;
use crate::{embedded, show};

const ROCTX_HEADERS: [&str; 3] = ["roctx.h", "roctracer/roctx.h", "rocprofiler-sdk-roctx/roctx.h"];
/// The name, library, version and description.
const PACKAGES: [[&str; 4]; 4] = [
    ["papi", "papi", "7.2.0.0", "PAPI's interface to performance counters"],
    ["papi-7.2", "papi", "7.2.0.0", "PAPI's interface to performance counters"],
    ["sde", "sde", "1.0", "Software-defined events"],
    ["roctx64", "roctx64", "4.1", "ROCTx's marks and regions"],
];

struct Prefix(PathBuf);

pub fn install(arguments: &Install) -> Result<()> {
    let prefix = Prefix(std::path::absolute(&arguments.prefix)?);
    prefix.libraries()?;
    prefix.headers()?;
    prefix.commands()?;
    let folder = prefix.0.to_string_lossy();
    let folder = shlex::try_quote(&folder)?;
    let mut out = io::stdout();
    writeln!(out, "Installed in {}. To use it:", show::printable(&folder))?;
    for (variable, part) in [("PATH", "bin"), ("LD_LIBRARY_PATH", "lib"), ("PKG_CONFIG_PATH", "lib/pkgconfig")] {
        writeln!(out, "  export {variable}={}/{part}${{{variable}:+:${variable}}}", show::printable(&folder))?;
    }
    Ok(())
}

impl Prefix {
    /// By a rename, so that programs which are running keep the file that they have.
    fn put(&self, name: &str, make: impl FnMut(&Path) -> io::Result<()>) -> Result<()> {
        let path = self.0.join(name);
        let folder = path.parent().unwrap_or(&self.0);
        let made = fs::create_dir_all(folder).and_then(|()| tempfile::Builder::new().make_in(folder, make));
        made.and_then(|made| Ok(made.persist(&path)?)).with_context(|| format!("cannot write {}", path.display()))
    }

    fn file(&self, name: &str, mode: u32, contents: impl AsRef<[u8]>) -> Result<()> {
        self.put(name, |path| {
            fs::File::create_new(path)?.write_all(contents.as_ref())?;
            fs::set_permissions(path, Permissions::from_mode(mode))
        })
    }

    fn link(&self, name: &str, target: &str) -> Result<()> {
        self.put(name, |path| symlink(target, path))
    }

    fn libraries(&self) -> Result<()> {
        let [papi, other_names @ ..] = &embedded::PAPI;
        for (name, contents) in embedded::OTHERS.iter().chain([papi]) {
            self.file(&format!("lib/{name}"), 0o755, contents)?;
            self.link(&format!("lib/{}.so", name.split('.').next().unwrap_or(name)), name)?;
        }
        other_names.iter().try_for_each(|(name, _)| self.link(&format!("lib/{name}"), papi.0))?;
        self.link("lib/librocprofiler-sdk-roctx.so.0", "librocprofiler-sdk-roctx.so.1")?;
        let prefix = self.0.to_string_lossy().replace(' ', "\\ ");
        for [name, library, version, description] in PACKAGES {
            let variables = format!("prefix={prefix}\nlibdir=${{prefix}}/lib\nincludedir=${{prefix}}/include\n");
            let facts = format!("Name: {name}\nDescription: {description}, from tachos\nVersion: {version}\n");
            let flags = format!("Cflags: -I${{includedir}}\nLibs: -L${{libdir}} -l{library}\n");
            self.file(&format!("lib/pkgconfig/{name}.pc"), 0o644, format!("{variables}\n{facts}{flags}"))?;
        }
        Ok(())
    }

    fn headers(&self) -> Result<()> {
        let roctx = ROCTX_HEADERS.map(|name| (name, include_str!(env!("ROCTX_HEADER"))));
        let fixed = tachos_sde::HEADERS.into_iter().chain(roctx).map(|(name, text)| (name, text.to_owned()));
        let mut all = tachos_papi::headers::all().into_iter().chain(fixed);
        all.try_for_each(|(name, text)| self.file(&format!("include/{name}"), 0o644, text))
    }

    fn commands(&self) -> Result<()> {
        self.file("bin/tachos", 0o755, fs::read("/proc/self/exe").context("cannot read /proc/self/exe")?)?;
        let mut tachos = Arguments::command().disable_help_subcommand(true);
        tachos.build();
        for utility in Utility::command().get_subcommands() {
            self.link(&format!("bin/{}", utility.get_name()), "tachos")?;
            self.describe(utility.clone())?;
        }
        tachos.get_subcommands().try_for_each(|subcommand| self.manual(subcommand.clone()))?;
        self.describe(tachos)
    }

    fn describe(&self, mut command: clap::Command) -> Result<()> {
        let name = command.get_name().to_owned();
        for (shell, file) in [
            (Shell::Bash, format!("bash-completion/completions/{name}")),
            (Shell::Zsh, format!("zsh/site-functions/_{name}")),
            (Shell::Fish, format!("fish/vendor_completions.d/{name}.fish")),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command, &name, &mut script);
            self.file(&format!("share/{file}"), 0o644, script)?;
        }
        self.manual(command)
    }

    fn manual(&self, command: clap::Command) -> Result<()> {
        let (page, mut text) =
            (clap_mangen::Man::new(command).source(concat!("tachos ", env!("CARGO_PKG_VERSION"))), Vec::new());
        page.render(&mut text)?;
        self.file(&format!("share/man/man1/{}", page.get_filename()), 0o644, text)
    }
}
