package layers

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ulikunitz/xz"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
	"github.com/glassroom-sandbox/glassroom/internal/gateway/ca"
	"github.com/glassroom-sandbox/glassroom/internal/image/dockerfile"
	. "github.com/glassroom-sandbox/glassroom/internal/testkit/imagetest"
)

// memory is a tree of archive entries.
type memory map[string]*tree.File

func treeOf(entries ...Entry) memory {
	m := memory{"/": tree.Folder(0o755, 0, 0)}
	for i, e := range entries {
		file := tree.Text(e.Mode, e.Content)
		file.Type, file.UID, file.GID, file.Link = e.Typeflag, e.Uid, e.Gid, e.Linkname
		if e.Typeflag == tar.TypeLink {
			file = m["/"+e.Linkname]
			file.Inode = rawfs.ID{Inode: uint64(i)}
		}
		name := path.Join("/", e.Name)
		for m[name] = file; m[path.Dir(name)] == nil; name = path.Dir(name) {
			m[path.Dir(name)] = m["/"]
		}
	}
	return m
}

func (m memory) Lstat(name string) (*tree.File, error) {
	if m[name] == nil {
		return nil, &fs.PathError{Op: "find", Path: name, Err: fs.ErrNotExist}
	}
	return m[name], nil
}

func (m memory) List(dir string) (names []string, _ error) {
	for _, name := range slices.Sorted(maps.Keys(m)) {
		if name != "/" && path.Dir(name) == dir {
			names = append(names, path.Base(name))
		}
	}
	return names, nil
}

func owned(e Entry, mode int64, id int) Entry {
	e.Mode, e.Uid, e.Gid = mode, id, id
	return e
}

// describe has a word for each entry. It leaves out the owner root, and the usual modes.
func describe(t testing.TB, layer []byte) string {
	var words []string
	for archive := tar.NewReader(bytes.NewReader(layer)); ; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return strings.Join(words, " ")
		}
		Check(t, err)
		content, err := io.ReadAll(archive)
		Check(t, err)
		word := h.Name + map[byte]string{tar.TypeReg: "=", tar.TypeSymlink: "->", tar.TypeLink: "==", tar.TypeChar: "!"}[h.Typeflag]
		word += string(content) + h.Linkname
		if h.Typeflag == tar.TypeDir && h.Mode != 0o755 || h.Typeflag == tar.TypeReg && h.Mode != 0o644 {
			word += fmt.Sprintf(",%o", h.Mode)
		}
		if h.Uid+h.Gid != 0 {
			word += fmt.Sprintf(",%d:%d", h.Uid, h.Gid)
		}
		words = append(words, word)
	}
}

func compressed(t *testing.T, data []byte, open func(io.Writer) io.WriteCloser) string {
	var out bytes.Buffer
	w := open(&out)
	_, err := w.Write(data)
	Check(t, err)
	Check(t, w.Close())
	return out.String()
}

func TestCopy(t *testing.T) {
	file := func(name, content string) Entry { return File(name, content).WithMode(0o644) }
	zip := func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) }
	packed := Tar(t, Dir("./"), owned(file("d/x", "x"), 0o4755, 7), HardLink("y", "d/x"), Symlink("up", "/../.."), file("up/z", "z"))
	from := treeOf(
		file("a.txt", "a"), file("b.txt", "b"), owned(Dir("src"), 0o700, 5), file("src/m.go", "m"), file("src/sub/n.go", "n"),
		Symlink("src/out", "/etc/passwd"), Symlink("alias", "../../a.txt"), Symlink("loop", "loop"), file(".wh.x", ""),
		file("tree/bin/tool", "t"), Dir("tree/home"), file("pair/1", "p"), HardLink("pair/2", "pair/1"), file("clash/home", ""),
		file("t.tgz", compressed(t, packed, zip)), file("text.gz", compressed(t, nil, zip)[:2]),
		file("t.xz", compressed(t, Tar(t, file("bin/q", "q")), func(w io.Writer) io.WriteCloser { x, _ := xz.NewWriter(w); return x })),
		file("out.tar", string(Tar(t, file("../x", "")))), file("steal.tar", string(Tar(t, HardLink("x", "etc/passwd")))),
		file("cut.tar", string(Tar(t, file("x", strings.Repeat("x", 2000)))[:1000])),
	)
	image := treeOf(
		file("etc/passwd", "app:x:10:20::/home/app:/bin/sh\n"), file("etc/group", "staff:x:50:\n"),
		owned(Dir("home"), 0o711, 3), owned(Dir("home/app"), 0o700, 10), Dir("usr/bin"), Symlink("bin", "usr/bin"), Symlink("far", "../../new"),
	)
	const unpacked = "o/ o/d/ o/d/x=x,4755,7:7 o/y==o/d/x,7:7 o/up->/../.. o/z=z"
	for line, want := range map[string]string{
		"COPY a.txt /x/y":                    "x/ x/y=a",
		"COPY a.txt /x/y/":                   "x/ x/y/ x/y/a.txt=a",
		"COPY *.txt none* /home/app":         "home/,711,3:3 home/app/,700,10:10 home/app/a.txt=a home/app/b.txt=b",
		"COPY src /home/app":                 "home/,711,3:3 home/app/,700,10:10 home/app/m.go=m home/app/out->/etc/passwd home/app/sub/ home/app/sub/n.go=n",
		"COPY s*/sub alias /":                "n.go=n alias=a",
		"COPY ../../a.txt /bin":              "usr/ usr/bin/ usr/bin/a.txt=a",
		"COPY a.txt /far/":                   "new/ new/a.txt=a",
		"COPY tree /":                        "usr/ usr/bin/ usr/bin/tool=t home/",
		"COPY pair /":                        "1=p 2==1",
		"COPY --link a.txt /bin/":            "bin/ bin/a.txt=a",
		"COPY --chown=app a.txt /home/n/":    "home/,711,3:3 home/n/,10:20 home/n/a.txt=a,10:20",
		"COPY --chown=app:staff a.txt /":     "a.txt=a,10:50",
		"COPY --chown=10 a.txt /":            "a.txt=a,10:10",
		"COPY --chmod=640 a.txt /n/":         "n/,750 n/a.txt=a,640",
		"COPY --chmod=u+x src/sub /n":        "n/ n/n.go=n,744",
		"COPY --exclude=**/*.go src /":       "out->/etc/passwd sub/",
		"COPY --exclude=a* *.txt /":          "b.txt=b",
		"COPY --parents src/**/n.go /":       "src/,700,5:5 src/sub/ src/sub/n.go=n",
		"COPY --parents src/./sub /p":        "p/ p/sub/ p/sub/n.go=n",
		"COPY <<E /n/\nhere\nE":              "n/ n/E=here\n",
		"ADD t.tgz /o":                       unpacked,
		"ADD t.xz /":                         "usr/ usr/bin/ usr/bin/q=q",
		"ADD text.gz /":                      "text.gz=\x1f\x8b",
		"COPY missing /":                     "error: cannot take missing",
		"COPY src/out /":                     "error: cannot take etc/passwd",
		"COPY loop /":                        "error: too many levels",
		"COPY .wh.x /":                       "error: stands for a deletion",
		"COPY clash /":                       "error: /home is a folder in the image",
		"COPY a.txt /etc/passwd/":            "error: /etc/passwd is a file in the image",
		"COPY --chown=nobody a.txt /":        `error: has no "nobody"`,
		"COPY --parents src/none a.txt /dir": "error: cannot take src/none",
		"ADD out.tar /o":                     "error: leads out of the destination",
		"ADD steal.tar /":                    "error: is a hard link to",
		"ADD cut.tar /":                      "error: unexpected EOF",
	} {
		plan, err := dockerfile.Read([]byte("FROM scratch\n"+line), dockerfile.Options{})
		Check(t, err)
		var layer bytes.Buffer
		files, w := plan.Stages[0].Steps[0].Copy.Files, NewWriter(t.Context(), &layer, image)
		selection, err := Select(t.Context(), from, files)
		if err == nil {
			err = w.Copy(selection, files)
		}
		if says, fails := strings.CutPrefix(want, "error: "); fails || err != nil {
			if !fails || err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("%s: %v, want %s", line, err, want)
			}
			continue
		}
		Check(t, w.Close())
		if got := describe(t, layer.Bytes()); got != want {
			t.Errorf("%s:\n got %q\nwant %q", line, got, want)
		}
	}
}

func TestDigestFollowsContentAndAttributes(t *testing.T) {
	seen := map[string]int{}
	for i, entries := range [][]Entry{
		{File("a", "1")}, {File("a", "2")}, {File("b", "1")}, {File("a", "1").WithMode(0o700)}, {owned(File("a", "1"), 0o700, 1)},
		{Symlink("a", "1")}, {File("a", "1"), Dir("b")}, {File("a", "1"), File("b", "1")}, {File("a", "1"), HardLink("b", "a")},
	} {
		var digests [2]string
		for n := range digests {
			from := treeOf(entries...)
			from[path.Join("/", entries[0].Name)].ModTime = time.Unix(int64(n), 0)
			selection, err := SelectPath(t.Context(), from, "/")
			Check(t, err)
			digests[n], err = selection.Digest(t.Context())
			Check(t, err)
		}
		if other, clash := seen[digests[0]]; clash || digests[0] != digests[1] {
			t.Errorf("case %d: like case %d (%v), or changed by its time", i, other, clash)
		}
		seen[digests[0]] = i
	}
}

func foreign(t testing.TB) (f Foreign, der string) {
	authority, err := ca.New(time.Now)
	Check(t, err)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Root().Raw})
	return Foreign{
		Mounts: []string{"/m/cache"}, Folders: []string{"/home/.m2"}, Authority: cert, Placeholders: map[string]string{"TOKEN": "placeholder-1"},
		Files: map[string][]byte{
			"/etc/glassroom/ca.pem": cert, "/etc/ssl/bundle": cert, "/etc/gitconfig": []byte("own\n[added]\n"),
			"/opt/settings": []byte("[s]\ntoken = placeholder-1 for the registry\n"),
		},
	}, string(authority.Root().Raw)
}

func readChanges(t testing.TB, saved []byte, f Foreign) (layer []byte, notes []string, err error) {
	image := treeOf(File("etc/ssl/bundle", "roots\n"), File("etc/gitconfig", "own\n"))
	changes, err := ReadChanges(t.Context(), io.NewSectionReader(bytes.NewReader(saved), 0, int64(len(saved))), image, f)
	if err != nil {
		return nil, nil, err
	}
	var out bytes.Buffer
	err = changes.Write(&out)
	return out.Bytes(), changes.Notes, err
}

func TestNothingForeignIsKept(t *testing.T) {
	f, der := foreign(t)
	cert := string(f.Authority)
	file := func(name, content string) Entry { return File(name, content).WithMode(0o644) }
	for want, entries := range map[string][]Entry{
		"":                          {Dir("."), Dir("m"), Dir("m/cache"), file("m/cache/x", ""), Dir("home"), Dir("home/.m2"), Dir("proc")},
		"etc":                       {Dir("etc"), file("etc/resolv.conf", ""), Dir("etc/glassroom"), file("etc/glassroom/x", "")},
		"m m/kept=k empty":          {Dir("m"), Dir("m/cache"), file("m/kept", "k"), Dir("empty")},
		"a=x b==a":                  {file("m/cache/x", "x"), HardLink("a", "m/cache/x"), HardLink("b", "m/cache/x")},
		"etc/ssl/bundle!":           {Device("opt/settings", 0, 0), HardLink("etc/ssl/bundle", "opt/settings")},
		"etc/ssl/bundle=roots\nnew": {file("etc/ssl/bundle", cert+"new")},
		"etc/ssl/bundle=anew":       {file("etc/ssl/bundle", "anew")},
		"copy=roots\n":              {file("copy", cert)},
		"etc/gitconfig=own\n1\n2\n": {file("etc/gitconfig", "own\n1\n[added]\n2\n")},
		"opt/settings=[s]\nmine\n":  {file("opt/settings", "[s]\nmine\n")},
		"opt/settings=more\n":       {file("opt/settings", string(f.Files["/opt/settings"])+"more\n")},

		"error: changed /opt/settings": {file("opt/settings", "[t]\ntoken = placeholder-1 for the registry\n")},
		"error: into /store.jks":       {file("store.jks", strings.Repeat("\x00", 256<<10-10)+der)},
		"error: into /program":         {file("program", "\x00"+cert)},
	} {
		for i := range entries {
			entries[i].Mode |= 0o644 // imagetest's own are narrower
		}
		layer, _, err := readChanges(t, Tar(t, entries...), f)
		if says, fails := strings.CutPrefix(want, "error: "); fails != (err != nil) || fails && !strings.Contains(err.Error(), says) {
			t.Errorf("%v, want %q", err, want)
		} else if got := describe(t, layer); !fails && got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	_, notes, err := readChanges(t, Tar(t, file("root/.npmrc", "token=placeholder-1"), file("etc/glassroom/ca.pem", "")), f)
	if Check(t, err); len(notes) != 2 || !strings.Contains(notes[1], "TOKEN into /root/.npmrc") {
		t.Errorf("notes: %q", notes)
	}
}

func FuzzChanges(f *testing.F) {
	given, _ := foreign(f)
	f.Add(Tar(f, Dir("m"), File("m/cache/x", "x"), HardLink("a", "m/cache/x"), File("etc/gitconfig", "[added]\n"), Device("b", 0, 0)))
	f.Fuzz(func(t *testing.T, saved []byte) {
		layer, _, err := readChanges(t, saved, given)
		for archive := tar.NewReader(bytes.NewReader(layer)); err == nil; {
			var h *tar.Header
			if h, err = archive.Next(); err == nil && strings.HasPrefix(path.Join("/", h.Name)+"/", "/m/cache/") {
				t.Errorf("%q is kept", h.Name)
			}
		}
	})
}

func FuzzAdd(f *testing.F) {
	f.Add(Tar(f, Dir("d"), File("d/x", "x"), HardLink("y", "d/x"), Symlink("up", "/../.."), File("up/z", "z")))
	f.Fuzz(func(t *testing.T, packed []byte) {
		files := dockerfile.Files{Sources: []string{"a"}, Dest: "/o/", Unpack: true}
		selection, err := Select(t.Context(), treeOf(File("a", string(packed))), files)
		Check(t, err)
		w := NewWriter(t.Context(), io.Discard, tree.Empty{})
		w.bytes = maxBytes - 1<<20
		_ = w.Copy(selection, files) // most are refused
		for name := range w.made {
			if !strings.HasPrefix(name+"/", "/o/") {
				t.Errorf("%q is outside the destination", name)
			}
		}
	})
}
