package filewire

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// connect returns a client, and a pipe that makes its signal pending.
func connect(t *testing.T, handle Handler) (*Client, int) {
	t.Helper()
	sockets, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	signal, signalErr := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	pipe := make([]int, 2)
	if err := errors.Join(err, signalErr, unix.Pipe2(pipe, unix.O_CLOEXEC),
		unix.EpollCtl(signal, unix.EPOLL_CTL_ADD, pipe[0], &unix.EpollEvent{Events: unix.EPOLLIN})); err != nil {
		t.Fatal(err)
	}
	start, err := Serve(sockets[0], signal, handle)
	if err != nil {
		t.Fatal(err)
	}
	start()
	client, err := Dial(sockets[1])
	if err != nil {
		t.Fatal(err)
	}
	return client, pipe[1]
}

func TestEveryFieldCrosses(t *testing.T) {
	sent := Request{
		Op: Rename, Flags: 1, Mode: 2, Handle: 3, Offset: 4, Length: 5, Atime: unix.Timespec{Sec: -6, Nsec: 7}, Mtime: unix.Timespec{Sec: 8, Nsec: 9},
		Path: "a/\xff", Other: "b", Closed: []uint64{10, 11},
	}
	want := Reply{
		Handle: 1, Offset: 2, Length: -1, More: true, Lost: true, Changes: []Change{{Watch: 3, Mask: 4, Left: 5, Came: 6, Name: "c"}},
		Entries: []Entry{{Name: "d", Target: "e", Watch: Exclusive, Attr: Attr{1, 2, 3, 4, 5, 6, 7, -8, 9, 10, 11}, Traits: Traits{InLayer: true, Linked: true}}},
	}
	client, _ := connect(t, func(request *Request, reply *Reply, _ []byte) error {
		if !reflect.DeepEqual(*request, sent) {
			return fmt.Errorf("an error with the host's details: %w", unix.EPERM)
		}
		*reply = want
		return nil
	})
	lane := client.Take()
	var got Reply
	if err := lane.Call(new(sent), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
	if err := lane.Call(&Request{}, &got); !errors.Is(err, unix.EIO) {
		t.Errorf("what is no errno arrived as %v", err)
	}
	if err := lane.Call(&Request{Path: strings.Repeat("x", MaxPath+1)}, &got); !errors.Is(err, unix.ENAMETOOLONG) {
		t.Errorf("too long a path gave %v", err)
	}
}

func TestMoreCallersThanLanes(t *testing.T) {
	client, _ := connect(t, func(request *Request, reply *Reply, data []byte) error {
		reply.Handle = request.Handle + uint64(bytes.Count(data[:request.Length], []byte{byte(request.Handle)}))
		return nil
	})
	var callers sync.WaitGroup
	for number := range uint64(3 * lanes) {
		callers.Go(func() {
			for length := range int64(200) {
				lane := client.Take()
				copy(lane.Data, bytes.Repeat([]byte{byte(number)}, int(length)))
				var reply Reply
				err := lane.Call(&Request{Handle: number, Length: length}, &reply)
				if client.Give(lane); err != nil || reply.Handle != number+uint64(length) {
					t.Errorf("caller %d got %d for %d bytes: %v", number, reply.Handle, length, err)
				}
			}
		})
	}
	callers.Wait()
}

func TestPendingFollowsTheSignal(t *testing.T) {
	client, pipe := connect(t, nil)
	before := client.Pending()
	if _, err := unix.Write(pipe, []byte{0}); err != nil || before || !client.Pending() {
		t.Fatalf("pending before: %v; after: %v; %v", before, client.Pending(), err)
	}
}

func TestEntryBytesIsAnUpperBound(t *testing.T) {
	e := Entry{Name: "name", Target: "target"}
	size := func(reply Reply) int {
		out := codec{rest: make([]byte, 1000)}
		reply.code(&out)
		return 1000 - len(out.rest)
	}
	if taken := size(Reply{Entries: []Entry{e}}) - size(Reply{}); taken > e.Bytes() {
		t.Fatalf("an entry takes %d bytes, and says %d", taken, e.Bytes())
	}
}

// FuzzRequest reads what a kernel might leave in a lane. What is accepted must mean the same when written again.
func FuzzRequest(f *testing.F) {
	seed := make([]byte, 200)
	(&Request{Op: Link, Path: "a", Other: "b/c", Closed: []uint64{1}}).code(&codec{rest: seed})
	f.Add(seed)
	f.Add(bytes.Repeat([]byte{0xff}, 100))
	f.Fuzz(func(t *testing.T, message []byte) {
		var first, second Request
		in := codec{rest: message, reading: true}
		if first.code(&in); in.failed {
			return
		}
		again := make([]byte, len(message))
		first.code(&codec{rest: again})
		second.code(&codec{rest: again, reading: true})
		if !reflect.DeepEqual(first, second) {
			t.Fatalf("%+v became %+v", first, second)
		}
	})
}
