//! A made-up machine in a temporary folder: real, tiny libraries and a real virtual environment.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{cc, succeed};

pub struct Tree {
    _folder: TempDir,
    root: PathBuf,
    /// The environment's site-packages.
    pub site: String,
    variables: BTreeMap<String, String>,
}

/// A shared library to compile.
#[derive(Default, Clone, Copy)]
pub struct Lib<'a> {
    pub code: &'a str,
    pub needs: &'a [&'a str],
    pub rpath: &'a str,
    pub runpath: &'a str,
}

impl Lib<'_> {
    pub fn code(code: &str) -> Lib<'_> {
        Lib { code, ..Lib::default() }
    }

    fn build(self, soname: &str) -> PathBuf {
        let code = format!("-DCODE={}", self.code.replace('\n', " "));
        let mut flags = ["-shared", "-fPIC", "-O1", "-w", &code].map(String::from).to_vec();
        flags.push(format!("-Wl,--no-as-needed,-soname,{soname}"));
        for (path, tags) in [(self.rpath, "disable"), (self.runpath, "enable")] {
            flags.extend(
                (!path.is_empty()).then(|| format!("-Wl,--{tags}-new-dtags,-rpath,{path}")),
            );
        }
        let needed = self.needs.iter().map(|name| Lib::default().build(name));
        flags.extend(needed.map(|path| path.display().to_string()).chain(["-ldl".into()]));
        cc(soname, &[source("library.c")], &flags.iter().map(String::as_str).collect::<Vec<_>>())
    }
}

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/env_report").join(name)
}

impl Tree {
    /// No driver, no libraries and no packages.
    pub fn bare() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        succeed(
            Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(root.join("venv")),
        );
        let python = fs::read_dir(root.join("venv/lib")).unwrap().next().unwrap().unwrap();
        let site = format!("venv/lib/{}/site-packages", python.file_name().display());
        Self { _folder: folder, root, site, variables: BTreeMap::new() }
    }

    /// The full form of a path in the tree, where SITE stands for site-packages.
    pub fn at(&self, path: &str) -> String {
        format!("{}/{}", self.root.display(), path.replace("SITE", &self.site))
    }

    /// Makes room for a file.
    fn place(&self, path: &str) -> PathBuf {
        let path = PathBuf::from(self.at(path));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let _ = fs::remove_file(&path);
        path
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.place(path), contents).unwrap();
    }

    pub fn copy(&self, from: impl AsRef<Path>, path: &str) {
        fs::copy(from, self.place(path)).unwrap();
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        symlink(target, self.place(path)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        fs::remove_dir_all(self.at(path)).or_else(|_| fs::remove_file(self.at(path))).unwrap();
    }

    /// Installs a library. One named like `libx.so.9.1.0` also gets its `libx.so.9` link.
    pub fn library(&self, path: &str, library: Lib) {
        let (folder, name) = path.rsplit_once('/').unwrap();
        let soname = match name.split_once(".so.") {
            Some((stem, version)) => format!("{stem}.so.{}", version.split('.').next().unwrap()),
            None => name.to_owned(),
        };
        self.copy(library.build(&soname), path);
        if soname != name {
            self.link(&format!("{folder}/{soname}"), name);
        }
    }

    /// Records a wheel as the owner of these files of site-packages.
    pub fn package(&self, name_and_version: &str, files: &[String]) {
        let size = |file| fs::metadata(self.at(&format!("SITE/{file}"))).unwrap().len();
        let record: String =
            files.iter().map(|file| format!("{file},sha256=,{}\n", size(file))).collect();
        self.write(&format!("SITE/{name_and_version}.dist-info/RECORD"), record);
    }

    /// Lists these folders' libraries in ld.so.cache.
    pub fn ldconfig(&self, folders: &[&str]) {
        let files = folders.iter().flat_map(|folder| fs::read_dir(self.at(folder)).unwrap());
        let paths: Vec<String> =
            files.map(|file| file.unwrap().path().display().to_string()).collect();
        let mut cache =
            [&b"glibc-ld.so.cache1.1"[..], &(paths.len() as u32).to_le_bytes(), &[0; 24]].concat();
        let mut text = 48 + 24 * paths.len();
        for path in &paths {
            let words = [0x303, text + path.rfind('/').unwrap() + 1, text, 0, 0, 0];
            cache.extend(words.iter().flat_map(|&word| (word as u32).to_le_bytes()));
            text += path.len() + 1;
        }
        cache.extend(paths.iter().flat_map(|path| path.bytes().chain([0])));
        self.write("etc/ld.so.cache", cache);
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.variables.insert(name.into(), value.into());
    }

    /// Puts a folder of the tree at the front of LD_LIBRARY_PATH.
    pub fn search_first(&mut self, folder: &str) {
        let rest = self.variables.get("LD_LIBRARY_PATH").map(|rest| format!(":{rest}"));
        self.set("LD_LIBRARY_PATH", &(self.at(folder) + &rest.unwrap_or_default()));
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}:/usr/bin:/bin", self.at("venv/bin"));
        command.env_clear().env("PATH", path).envs(&self.variables).current_dir(&self.root);
        command
    }

    pub fn python(&self, script: &str) -> String {
        succeed(self.command("python").args(["-c", script]))
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        let mut command = self.command(env!("CARGO_BIN_EXE_gpudiag"));
        command.args(["env-report", "--root"]).arg(&self.root).args(arguments).output().unwrap()
    }

    pub fn text(&self, arguments: &[&str]) -> String {
        String::from_utf8(self.run(arguments).stdout).unwrap()
    }

    /// The JSON report, whose exit status and outcome must agree with its findings.
    pub fn report(&self, arguments: &[&str]) -> Report {
        let output = self.run(&[arguments, &["--format", "json", "--keep-names"]].concat());
        assert_eq!(String::from_utf8_lossy(&output.stderr), "");
        let report = Report(serde_json::from_slice(&output.stdout).unwrap());
        let expected = if report.verdicts().is_empty() { (0, "clean") } else { (1, "fault") };
        assert_eq!((output.status.code().unwrap(), report.text("/outcome")), expected);
        report
    }
}

pub struct Report(pub Value);

impl Report {
    pub fn text(&self, pointer: &str) -> &str {
        self.0.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// `grade cause: summary` for each finding.
    pub fn verdicts(&self) -> Vec<String> {
        let line = |index| {
            let field = |name| self.text(&format!("/findings/{index}/{name}"));
            format!("{} {}: {}", field("grade"), field("cause"), field("summary"))
        };
        (0..self.0["findings"].as_array().unwrap().len()).map(line).collect()
    }

    pub fn picks(&self, framework: &str) -> &[Value] {
        let programs = self.0["environment"]["programs"].as_array().unwrap();
        let program = programs.iter().find(|program| program["frameworks"][0]["name"] == framework);
        program.unwrap()["libraries"].as_array().unwrap()
    }

    /// `version origin rule` of a library that a framework loads.
    pub fn pick(&self, framework: &str, name: &str) -> String {
        let pick =
            self.picks(framework).iter().find(|pick| pick["library"]["name"] == name).unwrap();
        let fields =
            [&pick["library"]["version"], &pick["library"]["origin"], &pick["reason"]["rule"]];
        fields.map(|field| field.as_str().unwrap()).join(" ")
    }
}
