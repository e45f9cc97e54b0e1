//go:build integration

package imagetest

import (
	"archive/tar"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func dpkgQuery(t testing.TB, args ...string) string {
	t.Helper()
	out, err := exec.Command("dpkg-query", args...).Output()
	Check(t, err)
	return string(out)
}

// basePackages lists the essential packages, apt, and all that they depend on.
func basePackages(t testing.TB) []string {
	needs, provider := map[string]string{}, map[string]string{}
	wanted := []string{"apt"}
	const format = "${db:Status-Status}\t${Package}\t${binary:Package}\t${Essential}\t${Provides}\t${Pre-Depends},${Depends}\n"
	for line := range strings.Lines(dpkgQuery(t, "-W", "-f", format)) {
		field := strings.Split(line, "\t")
		if field[0] != "installed" {
			continue
		}
		needs[field[2]], provider[field[1]] = field[5], field[2]
		for _, name := range packageNames(field[4]) {
			if provider[name] == "" {
				provider[name] = field[2]
			}
		}
		if field[3] == "yes" {
			wanted = append(wanted, field[1])
		}
	}
	var packages []string
	for ; len(wanted) > 0; wanted = wanted[1:] {
		if name := provider[wanted[0]]; name != "" && !slices.Contains(packages, name) {
			packages = append(packages, name)
			wanted = append(wanted, packageNames(needs[name])...)
		}
	}
	return packages
}

// packageNames takes the names out of a list such as "a (>= 1), b:any | c".
func packageNames(list string) []string {
	var names []string
	for item := range strings.SplitSeq(strings.ReplaceAll(list, "|", ","), ",") {
		if words := strings.Fields(strings.ReplaceAll(item, ":", " ")); len(words) > 0 {
			names = append(names, words[0])
		}
	}
	return names
}

// Debian returns a small Debian root with a working apt, as a tar archive. It is
// made of this machine's installed packages, so it needs no root and no network.
func Debian(t testing.TB) []byte {
	t.Helper()
	packages := basePackages(t)
	var entries []Entry
	for name := range strings.SplitSeq(dpkgQuery(t, append([]string{"-L"}, packages...)...), "\n") {
		manual := slices.ContainsFunc([]string{"doc", "man", "info", "locale"}, func(dir string) bool {
			return strings.HasPrefix(name, "/usr/share/"+dir+"/")
		})
		if filepath.IsAbs(name) && !manual {
			entries = append(entries, copyOf(t, name)...)
		}
	}
	for _, name := range packages {
		entries = append(entries, copyOf(t, "/var/lib/dpkg/info/"+name+".list")...)
	}
	entries = append(entries, copyOf(t, "/var/lib/dpkg/info/format")...)
	return Tar(t, append(entries,
		File("var/lib/dpkg/status", dpkgQuery(t, append([]string{"-s"}, packages...)...)),
		File("etc/passwd", "root:x:0:0:root:/root:/bin/bash\n_apt:x:42:65534::/nonexistent:/usr/sbin/nologin\n"),
		File("etc/group", "root:x:0:\nadm:x:4:\nshadow:x:42:\nnogroup:x:65534:\n"),
		Symlink("etc/resolv.conf", "../run/systemd/resolve/stub-resolv.conf"),
	)...)
}

// copyOf returns the entry for a file of this machine, or none if it is missing
// or not for everyone to read.
func copyOf(t testing.TB, name string) []Entry {
	dir, err := filepath.EvalSymlinks(filepath.Dir(name))
	if err != nil {
		return nil
	}
	name = filepath.Join(dir, filepath.Base(name))
	info, err := os.Lstat(name)
	if err != nil || info.Mode().IsRegular() && info.Mode()&0o004 == 0 {
		return nil
	}
	target, _ := os.Readlink(name)
	header, err := tar.FileInfoHeader(info, target)
	Check(t, err)
	header.Name = "." + name
	var content []byte
	if info.Mode().IsRegular() {
		content, err = os.ReadFile(name)
		Check(t, err)
	}
	return []Entry{{*header, string(content)}}
}
