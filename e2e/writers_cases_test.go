package e2e

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers/fileop"
)

var writersThrough = []writers.Mode{writers.Direct, writers.WriteShare}

func writersSh(script string) fileop.Op { return fileop.Op{Kind: fileop.Shell, Data: script} }

// writersCase runs a test wherever the sandbox must follow the host: just started, and with its caches in use.
func writersCase(t *testing.T, modes []writers.Mode, test func(*sandboxtest.Host, writers.Setup)) {
	for _, mode := range modes {
		for _, kind := range sandboxtest.Kinds {
			if kind == "container" && mode == writers.Review {
				continue
			}
			t.Run(string(mode)+"/"+kind, func(t *testing.T) { test(sandboxtest.New(t, kind, false), writers.Setup{Mode: mode, Cold: true}) })
			if kind == "gvisor" {
				t.Run(string(mode)+"/gvisor-warm", func(t *testing.T) { test(sandboxtest.New(t, kind, false), writers.Setup{Mode: mode}) })
			}
		}
	}
}

func TestWritersFileSavedInPlaceIsNotCutOff(t *testing.T) {
	writersCase(t, []writers.Mode{writers.Review, writers.Direct}, func(h *sandboxtest.Host, setup writers.Setup) {
		s := writers.Start(h, setup, writersSh("echo 'v = 1' > a"))
		s.Inside.Must(writersSh("ls -l"))
		s.Host.Must(writersSh("echo 'value = 12345' > a"))
		s.Inside.Must(writersSh("cp a copy; echo more >> a"))
		s.Inside.Stop()
		if s.Mode == writers.Review {
			h.Glassroom("apply").OK()
		}
		s.Host.Expect(writersSh("cat copy a"), "value = 12345\nvalue = 12345\nmore\n")
	})
}

func TestWritersSavedAndNewFilesAreSeen(t *testing.T) {
	writersCase(t, writers.Modes, func(h *sandboxtest.Host, setup writers.Setup) {
		s := writers.Start(h, setup, writersSh("echo old > a; mkdir folder"))
		look := writersSh("cat a; ls; stat -c %a folder")
		s.Inside.Expect(look, "old\na\nfolder\nnoise\n755\n")
		s.Host.Must(writersSh("echo new > a.new; mv a.new a; touch n; chmod 700 folder"))
		s.Inside.Expect(look, "new\na\nfolder\nn\nnoise\n700\n")
	})
}

func TestWritersAppendInTurn(t *testing.T) {
	writersCase(t, writersThrough, func(h *sandboxtest.Host, setup writers.Setup) {
		s := writers.Start(h, setup)
		s.Inside.Must(writersSh("echo first >> log"))
		s.Host.Must(writersSh("echo the line of the host >> log"))
		s.Inside.Must(writersSh("echo third >> log"))
		s.Host.Expect(writersSh("cat log"), "first\nthe line of the host\nthird\n")
	})
}

func TestWritersAppendAfterTheHostSaves(t *testing.T) {
	writersCase(t, writersThrough, func(h *sandboxtest.Host, setup writers.Setup) {
		s := writers.Start(h, setup, writersSh("echo old > a"))
		s.Inside.Expect(writersSh("cat a"), "old\n")
		s.Host.Must(writers.Save("a", "saved\n", 0)...)
		s.Inside.Must(writersSh("echo appended >> a"))
		s.Host.Expect(writersSh("cat a"), "saved\nappended\n")
	})
}

func TestWritersRenamedFolderOutlivesTheHosts(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		h.Write("data/sub/file", "kept\n")
		h.Sh("mv data archive").OK()
		h.HostSh("rm -r data")
		h.Glassroom("apply").OK()
		if got := h.HostSh("ls; cat archive/sub/file"); got != "archive\nkept\n" {
			h.T.Fatalf("the project has %q", got)
		}
	})
}

func TestWritersSharedFileSavedByRename(t *testing.T) {
	for _, flag := range []string{"ro", "rw"} {
		t.Run(flag, func(t *testing.T) {
			sandboxtest.EachUser(t, "gvisor", func(h *sandboxtest.Host) {
				file := h.Write(h.Home+"/settings/file", "first\n")
				neighbour := h.Write(h.Home+"/settings/neighbour", "not shared\n")
				inside := writers.StartWorker(h, "inside", writers.Sandboxed(h, "--"+flag+"="+file))
				read := fileop.Op{Kind: fileop.ReadText, Path: file}
				inside.Expect(read, "first\n")
				for _, text := range []string{"the second\n", "third\n"} {
					h.HostSh(fmt.Sprintf("printf '%s' > %[2]s.new; mv %[2]s.new %[2]s", text, file))
					inside.Expect(read, text)
					inside.Must(slices.Repeat([]fileop.Op{read}, 300)...) // the next save finds the caches in use
				}
				if got := inside.Do(fileop.Op{Kind: fileop.ReadText, Path: neighbour}).String(); got != "ENOENT" {
					h.T.Errorf("reading the file beside it gave %s", got)
				}
				want := map[string][2]string{"ro": {"EROFS", "third\n"}, "rw": {"ok", "third\nappended\n"}}[flag]
				appended := inside.Do(fileop.Op{Kind: fileop.Append, Path: file, Data: "appended\n"})
				if got := [2]string{appended.String(), h.Read(file)}; got != want {
					h.T.Errorf("appending gave %q, and wanted %q", got, want)
				}
			})
		})
	}
}

func TestWritersHomeOfTwoRuns(t *testing.T) {
	sandboxtest.Each(t, func(h *sandboxtest.Host) {
		var runs []*writers.Worker
		for _, name := range []string{"first run", "second run"} {
			run := writers.StartWorker(h, name, writers.Sandboxed(h, "--home=shared"))
			run.Must(fileop.Op{Kind: fileop.Enter, Path: run.Must(writersSh(`printf %s "$HOME"`))})
			runs = append(runs, run)
		}
		history := ""
		// Enough turns for each to begin caching on the way.
		for turn := range 100 {
			writer, reader, line := runs[turn%2], runs[1-turn%2], fmt.Sprintln("turn", turn)
			history += line
			writer.Must(append(writers.Save("settings", line, 0), fileop.Op{Kind: fileop.Append, Path: "history", Data: line})...)
			reader.Expect(fileop.Op{Kind: fileop.ReadText, Path: "settings"}, line)
			reader.Expect(fileop.Op{Kind: fileop.ReadText, Path: "history"}, history)
		}
		runs[0].Stop()
		runs[1].Stop()
		h.Sh("cat ~/history", "--home=shared").OK().Prints(history)
	})
}

func TestWritersWorkingFolderRenamed(t *testing.T) {
	writersCase(t, writers.Modes, func(h *sandboxtest.Host, setup writers.Setup) {
		s := writers.Start(h, setup, writersSh("mkdir -p old/sub other; echo first > old/sub/file"))
		read := fileop.Op{Kind: fileop.ReadText, Path: "file"}
		s.Inside.Expect(fileop.Op{Kind: fileop.Enter, Path: "old/sub"}, "")
		s.Inside.Expect(read, "first\n")
		s.Host.Must(writersSh("mv old other/new; echo second >> other/new/sub/file; touch other/new/sub/added"))
		s.Inside.Expect(read, "first\nsecond\n")
		s.Inside.Expect(fileop.Op{Kind: fileop.List, Path: "."}, "added file")
		if s.Mode == writers.ReadOnly || s.Mode == writers.ReadShare {
			return
		}
		s.Inside.Must(fileop.Op{Kind: fileop.Write, Path: "made", Data: "inside\n"})
		s.Inside.Stop()
		if s.Mode == writers.Review {
			h.Glassroom("apply").OK()
		}
		s.Host.Expect(writersSh("ls; cat other/new/sub/made"), "noise\nother\ninside\n")
	})
}

func TestWritersFewOpenFiles(t *testing.T) {
	const folders, files = 1100, 2 // more of each than the least limit that glassroom accepts
	for _, mode := range []string{"review", "direct"} {
		t.Run(mode, func(t *testing.T) {
			h := sandboxtest.New(t, "gvisor", false)
			host := writers.StartWorker(h, "host", h.Command(writers.Program(t)))
			var first, later []fileop.Op
			for i := range folders {
				first = append(first, fileop.Op{Kind: fileop.Mkdir, Path: fmt.Sprint(i)})
				for j := range files {
					first = append(first, fileop.Op{Kind: fileop.Write, Path: fmt.Sprint(i, "/", j), Data: fmt.Sprint(i, j)})
				}
				later = append(later, fileop.Op{Kind: fileop.Append, Path: fmt.Sprint(i, "/", i%files), Data: " changed"})
			}
			cmd := writers.Sandboxed(h, "--workspace="+mode)
			shell, err := exec.LookPath("sh")
			h.Must(err)
			cmd.Path, cmd.Args = shell, append([]string{"sh", "-c", `ulimit -n 1024 && exec "$@"`, "sh"}, cmd.Args...)
			inside := writers.StartWorker(h, "inside", cmd)
			tree := fileop.Op{Kind: fileop.Tree, Path: "."}
			for _, changes := range [][]fileop.Op{first, later} {
				host.Must(changes...)
				got := strings.Split(inside.Must(tree), "\n")
				for i, want := range strings.Split(host.Must(tree), "\n") {
					if i >= len(got) || got[i] != want {
						t.Fatalf("the walk gave %q where the host has %q", got[min(i, len(got)-1)], want)
					}
				}
			}
			inside.Must(later[:100]...)
			inside.Stop()
		})
	}
}
