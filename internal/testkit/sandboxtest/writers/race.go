package writers

import (
	"fmt"
	"slices"
	"strings"
	"syscall"

	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest"
	"github.com/glassroom-sandbox/glassroom/internal/testkit/sandboxtest/writers/fileop"
)

// burst is how many calls of a kind each side makes in a round.
const burst = 12

// Race has the host and a sandbox use the same files at once, and requires that nothing is lost, torn or old.
func Race(h *sandboxtest.Host, setup Setup, rounds int) {
	h.T.Helper()
	s := Start(h, setup, version(0)...)
	s.raceSaves(rounds)
	if s.Mode.WritesThrough() {
		s.raceAppends(rounds)
		s.raceForNames(rounds, fileop.Create)
		s.raceForNames(rounds, fileop.Mkdir)
		s.raceRanges(rounds)
	}
	s.Inside.Stop()
}

// start gives both sides their ops. The host is quicker, so it gets them second.
func (s *Share) start(round int, ops map[side][]fileop.Op) {
	resume := func() {}
	if s.Inotify == Overflowing && round%8 == 1 {
		resume = s.Overflow()
	}
	s.Inside.Send(ops[inside]...)
	s.Host.Send(ops[host]...)
	resume()
}

// both has the two sides carry out their ops at once, and requires that all succeed.
func (s *Share) both(round int, ops map[side][]fileop.Op) {
	s.h.T.Helper()
	s.start(round, ops)
	s.Host.recvOK(ops[host])
	s.Inside.recvOK(ops[inside])
}

// version saves content that no other version has. Every second one has the length of the one before.
func version(n int) []fileop.Op {
	return Save("saved", fmt.Sprintf("version %06d\n", n), []int{0, 7, 9000, 300, 1}[n/2%5])
}

// raceSaves reads a file while the host saves it by rename.
func (s *Share) raceSaves(rounds int) {
	versions := map[string]int{fileop.Digest(version(0)[0].Content()): 0}
	for round := range rounds {
		ops := map[side][]fileop.Op{}
		oldest := round * burst // the last that the host has said is saved
		for i := range burst {
			save := version(oldest + 1 + i)
			versions[fileop.Digest(save[0].Content())] = oldest + 1 + i
			ops[host] = append(ops[host], save...)
			ops[inside] = append(ops[inside], fileop.Op{Kind: []fileop.Kind{fileop.Read, fileop.ReadMap}[(round+i)%2], Path: "saved"})
		}
		s.start(round, ops)
		s.Host.recvOK(ops[host])
		for _, result := range s.Inside.Recv() {
			n, whole := versions[result.Text]
			if result.Errno != 0 || !whole {
				s.h.T.Fatalf("round %d: a read gave what the host never saved: %s", round, result)
			}
			if n < oldest && !s.mayBeStale() {
				s.h.T.Fatalf("round %d: a read gave version %d, after version %d was saved", round, n, oldest)
			}
			oldest = max(oldest, n)
		}
	}
}

// raceAppends appends lines from both sides, through new descriptors and kept ones.
func (s *Share) raceAppends(rounds int) {
	s.Host.Must(fileop.Op{Kind: fileop.Write, Path: "log"}, fileop.Op{Kind: fileop.OpenAppend, Path: "log"})
	s.Inside.Must(fileop.Op{Kind: fileop.OpenAppend, Path: "log"})
	written := map[side][]string{}
	for round := range rounds {
		ops := map[side][]fileop.Op{}
		for _, who := range []side{host, inside} {
			for i := range burst {
				line := fmt.Sprintf("%s %d %d %s\n", who, round, i, strings.Repeat(".", i*i))
				written[who] = append(written[who], line)
				kind := []fileop.Kind{fileop.Append, fileop.AppendOpen}[i%2]
				ops[who] = append(ops[who], fileop.Op{Kind: kind, Path: "log", Data: line})
			}
		}
		s.both(round, ops)
	}
	content := s.Host.Must(fileop.Op{Kind: fileop.ReadText, Path: "log"})
	for line := range strings.Lines(content) {
		first, _, _ := strings.Cut(line, " ")
		due := written[side(first)]
		if len(due) == 0 || due[0] != line {
			s.h.T.Fatalf("the log has %q, where the next of that side is %q", line, due[:min(len(due), 1)])
		}
		written[side(first)] = due[1:]
	}
	if len(written[host])+len(written[inside]) > 0 {
		s.h.T.Fatalf("the log lacks %d lines of the host's and %d of the sandbox's", len(written[host]), len(written[inside]))
	}
	s.Inside.Expect(fileop.Op{Kind: fileop.Read, Path: "log"}, fileop.Digest([]byte(content)))
}

// raceForNames has both sides make the same names, which the sandbox has just seen to be free.
func (s *Share) raceForNames(rounds int, kind fileop.Kind) {
	folder := string(kind)
	s.Host.Must(fileop.Op{Kind: fileop.Mkdir, Path: folder})
	for round := range rounds {
		ops := map[side][]fileop.Op{}
		for i := range burst {
			for _, who := range []side{host, inside} {
				ops[who] = append(ops[who], fileop.Op{Kind: kind, Path: fmt.Sprint(folder, "/", round, "-", i), Data: string(who)})
			}
		}
		// From opposite ends, the two must meet.
		if round%2 == 1 {
			slices.Reverse(ops[host])
		}
		s.Inside.Must(fileop.Op{Kind: fileop.List, Path: folder})
		s.start(round, ops)
		winners := map[string][]side{}
		for who, results := range map[side][]fileop.Result{host: s.Host.Recv(), inside: s.Inside.Recv()} {
			for i, result := range results {
				op := ops[who][i]
				if result.Errno == 0 {
					winners[op.Path] = append(winners[op.Path], who)
				} else if result.Errno != syscall.EEXIST {
					s.h.T.Fatalf("%s: %s: %s", who, op, result)
				}
			}
		}
		for _, op := range ops[host] {
			if len(winners[op.Path]) != 1 {
				s.h.T.Fatalf("%s %s succeeded for %q", kind, op.Path, winners[op.Path])
			}
			if kind == fileop.Create {
				s.Host.Expect(fileop.Op{Kind: fileop.ReadText, Path: op.Path}, string(winners[op.Path][0]))
			}
		}
	}
	tree := fileop.Op{Kind: fileop.Tree, Path: folder}
	s.Inside.Expect(tree, s.Host.Must(tree))
}

// raceRanges has the sides write alternate records of a growing file, many to a page.
func (s *Share) raceRanges(rounds int) {
	s.Host.Must(fileop.Op{Kind: fileop.Write, Path: "records"})
	var want []byte
	for round := range rounds {
		ops := map[side][]fileop.Op{}
		for i := range 2 * burst {
			who := []side{host, inside}[i%2]
			record := fmt.Sprintf("%s %d %d\n", who, round, i)
			ops[who] = append(ops[who], fileop.Op{Kind: fileop.WriteAt, Path: "records", N: len(want), Data: record})
			want = append(want, record...)
		}
		s.both(round, ops)
		s.Host.Expect(fileop.Op{Kind: fileop.ReadText, Path: "records"}, string(want))
		s.Inside.Expect(fileop.Op{Kind: fileop.Read, Path: "records"}, fileop.Digest(want))
	}
}

// RaceCommits has both sides commit to one branch at once, where writes go through, and requires every commit.
func RaceCommits(h *sandboxtest.Host, setup Setup, rounds int) {
	h.T.Helper()
	shell := func(script string) fileop.Op { return fileop.Op{Kind: fileop.Shell, Data: script} }
	s := Start(h, setup, shell(`git init -q; git config user.name Tester; git config user.email tester@example.test
		git config maintenance.auto false; git add -A; git commit -qm first`))
	want := []string{"first"}
	for round := range rounds {
		ops := map[side][]fileop.Op{}
		for _, who := range []side{host, inside} {
			name := fmt.Sprint(who, "-", round)
			want = append(want, name)
			// Git does not wait for the other side's lock.
			ops[who] = []fileop.Op{shell("name=" + name + `; echo $name > $name; tries=0
				until said=$(git add $name 2>&1 && git commit -qm $name -- $name 2>&1); do
					[ $((tries += 1)) -lt 3000 ] || { echo "$said"; exit 1; }
					sleep 0.01
				done`)}
		}
		s.both(round, ops)
	}
	slices.Sort(want)
	check := shell("git fsck --no-dangling; git status --porcelain; git log --format=%s | LC_ALL=C sort")
	for _, worker := range []*Worker{s.Host, s.Inside} {
		worker.Expect(check, strings.Join(want, "\n")+"\n")
	}
	s.Inside.Stop()
}
