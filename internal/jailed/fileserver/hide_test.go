package fileserver

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/risk"
)

// hiding has Judged say where the workspace is, from the source.
func hiding(mode Mode) Share {
	return Share{Mode: mode, Judged: ".", Masked: []string{"sub/state"}}
}

func TestHiddenAtLookup(t *testing.T) {
	eachMode(t, func(t *testing.T, mode Mode) {
		s := newSite(t, ".env=s", "sub/.env=s", "sub/state/x=s", "sub/public.pem=ok", "vault/x=s")
		k := s.serve(t, hiding(mode))
		equal(t, k.list(""), "sub")
		populate(t, s.source, "sub/late.pem=s")
		equal(t, k.list("sub"), "public.pem")
		equal(t, k.read("sub/public.pem"), "ok")
		for _, name := range []string{".env", "sub/.env", "sub/late.pem", "sub/state/x", "vault/x"} {
			refuses(t, unix.EACCES, failure(k.walk(name)))
		}
		refuses(t, unix.EACCES, failure(k.root.WalkStat(ctx, []string{"sub", ".env"})))
		refuses(t, unix.ENOENT, failure(k.walk("absent.pem")))
		equal(t, k.refused(), "hidden .env, hidden sub/.env, hidden sub/late.pem, hidden sub/state, hidden vault, hidden sub/.env")
	}, ReadOnly, CopyOnWrite, WriteThrough)
}

func TestHiddenCannotBeChanged(t *testing.T) {
	eachMode(t, func(t *testing.T, mode Mode) {
		s := newSite(t, ".env=s", "file=x", "vault/x=s")
		before := dumpHost(t, s.source, "")
		k := s.serve(t, hiding(mode))
		for _, err := range []error{
			failure(k.create(".env", 0o644)), k.mkdir("vault"), k.symlink("file", ".env"), k.link("file", ".env"), k.link(".env", "new"),
			k.remove(".env", 0), k.rename(".env", "new", 0), k.rename("vault", "new", 0), k.rename("file", ".env", 0),
			k.rename("file", ".env", unix.RENAME_EXCHANGE),
		} {
			refuses(t, unix.EACCES, err)
		}
		equal(t, dumpHost(t, s.source, ""), before)
		equal(t, dumpHost(t, s.upper, ""), "")
	}, CopyOnWrite, WriteThrough)
}

func TestHiddenStaysBehindRenamedFolder(t *testing.T) {
	s := newSite(t, "config/plain=x", "config/secret=SECRET")
	k := s.serve(t, hiding(CopyOnWrite))
	must(t, k.rename("config", "moved", 0))
	populate(t, s.source, "config/.env=SECRET")
	base, err := os.ReadFile(s.upper + "/../base")
	must(t, err)
	equal(t, strings.Contains(string(base)+dumpHost(t, s.upper, ""), "SECRET"), false)
	for _, k := range []*kernel{k, s.serve(t, hiding(CopyOnWrite))} {
		refuses(t, unix.ENOENT, failure(k.walk("moved/secret")))
		refuses(t, unix.ENOENT, failure(k.walk("moved/.env")))
		equal(t, k.list("moved"), "plain")
	}
	must(t, k.remove("moved/plain", 0))
	must(t, k.remove("moved", unix.AT_REMOVEDIR))
}

func TestWriteThroughMoveCannotDisguiseACredential(t *testing.T) {
	key := "-----BEGIN PRIVATE KEY-----\n" + strings.Repeat("A", 64) + "\n-----END PRIVATE KEY-----\n"
	k := newSite(t, "keys/deploy="+key, ".aws/sso/token=s", ".git/logs/", "node_modules/").serve(t, hiding(WriteThrough))
	for from, to := range map[string]string{"keys": ".git/logs/keys", ".aws": "plain", ".aws/sso": "node_modules/sso"} {
		refuses(t, unix.EACCES, k.rename(from, to, 0))
	}
	must(t, k.rename("keys", "other", 0))
	refuses(t, unix.EACCES, failure(k.walk("other/deploy")))
}

func TestAnOpenFileNeverShowsALaterSecret(t *testing.T) {
	eachMode(t, func(t *testing.T, mode Mode) {
		s := newSite(t, ".npmrc=a=b")
		k := s.serve(t, hiding(mode))
		file, err := k.open(".npmrc", unix.O_RDONLY)
		must(t, err)
		buf := make([]byte, 100)
		size, err := file.Read(ctx, buf, 0)
		must(t, err)
		equal(t, string(buf[:size]), "a=b")
		must(t, os.WriteFile(s.source+"/.npmrc", []byte("_authToken=mine"), 0))
		_, _ = file.Read(ctx, buf, 0) // it fails where writes go through
		equal(t, strings.Contains(string(buf), "mine"), false)
		equal(t, strings.HasSuffix(k.read(".npmrc"), "glassroomplaceholder"), true)
	}, ReadOnly, CopyOnWrite, WriteThrough)
}

func TestWriteThroughMoveCannotReveal(t *testing.T) {
	k := newSite(t, "config/secret=s", "app/.env=s", "sub/state/x=s", "empty/").serve(t, hiding(WriteThrough))
	refuses(t, unix.EACCES, k.rename("config", "moved", 0))
	refuses(t, unix.EACCES, k.rename("empty", "config", unix.RENAME_EXCHANGE))
	refuses(t, unix.EACCES, k.rename("sub", "moved", 0))
	must(t, k.rename("app", "moved", 0))
	refuses(t, unix.EACCES, failure(k.walk("moved/.env")))
	refuses(t, unix.ENOTEMPTY, k.remove("moved", unix.AT_REMOVEDIR))
}

func TestOwnFilesStayUsable(t *testing.T) {
	eachMode(t, func(t *testing.T, mode Mode) {
		s := newSite(t, "template=t", "staged/secret=visible", "saved=s")
		k := s.serve(t, hiding(mode))
		must(t, k.mkdir("vault"))
		must(t, k.write("vault/test.pem", "mine"))
		must(t, k.rename("template", ".env", 0))
		must(t, k.rename("staged", "config", 0))
		k.forget()
		equal(t, k.read("vault/test.pem")+k.read(".env")+k.read("config/secret"), "minetvisible")
		equal(t, k.list("vault"), "test.pem")
		populate(t, s.source, "vault/host=s")
		equal(t, k.list("vault"), "test.pem")
		must(t, os.Rename(s.source+"/saved", s.source+"/.env"))
		if mode == WriteThrough {
			refuses(t, unix.EACCES, failure(k.walk(".env")))
		} else {
			equal(t, k.read(".env"), "t")
		}
	}, CopyOnWrite, WriteThrough)
}

func TestEarlierCopyIsHiddenByLaterPolicy(t *testing.T) {
	s := newSite(t, ".env=s")
	must(t, s.serve(t, layered).chmod(".env", 0o600))
	refuses(t, unix.EACCES, failure(s.serve(t, hiding(CopyOnWrite)).walk(".env")))
}

// A hard link stands in for a file system that ignores case.
func TestOtherLetterCase(t *testing.T) {
	s := newSite(t, "vault=s", "CONFIG/SECRET=other")
	must(t, os.Link(s.source+"/vault", s.source+"/VAULT"))
	k := s.serve(t, hiding(ReadOnly))
	refuses(t, unix.EACCES, failure(k.walk("VAULT")))
	equal(t, k.read("CONFIG/SECRET"), "other")
}

func TestShareUnderTheWorkspace(t *testing.T) {
	settings := hiding(ReadOnly)
	settings.Judged = ".."
	equal(t, newSite(t, "inner=s", "plain=x").serve(t, settings).list(""), "plain")
}

func index(paths ...string) string {
	var entries gitfile.Index
	for _, p := range paths {
		entries = append(entries, gitfile.IndexEntry{Staged: gitfile.Staged{Path: p, ID: string(make([]byte, gitfile.SHA1)), Mode: 0o100644}})
	}
	return string(entries.Encode(gitfile.SHA1))
}

func TestOnlyTrackedNamesAreListed(t *testing.T) {
	eachMode(t, func(t *testing.T, mode Mode) {
		k := newSite(t,
			".git/index="+index("tracked.pem", "vault/x"), "tracked.pem=s", ".env=s", "vault/x=s",
			"module/.git=gitdir: ../.git/modules/m\n", ".git/modules/m/index="+index("a.pem"), "module/a.pem=s", "module/b.pem=s",
			"linked/.git=gitdir: /elsewhere\n", "linked/a.pem=s",
		).serve(t, hiding(mode))
		equal(t, k.list(""), ".git linked module tracked.pem vault")
		equal(t, k.list("module"), ".git a.pem")
		equal(t, k.list("linked"), ".git a.pem")
		refuses(t, unix.EACCES, failure(k.walk("tracked.pem")))
	}, ReadOnly, CopyOnWrite, WriteThrough)
}

func TestGuard(t *testing.T) {
	s := newSite(t, ".git/config=c", ".git/hooks/", "file=x", "staged/tasks.json=x")
	before := dumpHost(t, s.source, "")
	k := s.serve(t, Share{Mode: WriteThrough, Guard: &risk.Guard{GitDirs: []string{".git"}}})
	for _, err := range []error{
		k.write(".git/config", "x"), k.write(".git/hooks/pre-commit", "x"), k.chmod(".git/config", 0o777), k.remove(".git/config", 0),
		failure(k.open(".git/config", unix.O_WRONLY)), k.link(".git/config", "alias"), k.link("file", ".envrc"), k.symlink("file", ".envrc"),
		k.rename("file", ".git/config", 0), k.rename(".git", "other", 0), k.rename("staged", ".vscode", 0),
	} {
		refuses(t, unix.EACCES, err)
	}
	equal(t, dumpHost(t, s.source, ""), before)
	equal(t, k.refusals[0], "protected .git/config")
	equal(t, k.read(".git/config"), "c")
	must(t, k.write(".git/HEAD", "x"))
	must(t, k.rename("staged", "other", 0))
}
