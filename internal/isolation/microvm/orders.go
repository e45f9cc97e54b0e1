package microvm

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/vm"
)

// orders is the host's conversation with a machine's process 1, all of whose answers are hostile.
type orders struct {
	session *yamux.Session
}

func newOrders(port io.ReadWriteCloser) (*orders, error) {
	session, err := control.Host(port)
	if err != nil {
		return nil, err
	}
	return &orders{session}, nil
}

func (o *orders) give(order vm.Order) (*yamux.Stream, error) {
	stream, err := o.session.OpenStream()
	if err == nil {
		_, err = stream.Write([]byte{byte(order)})
	}
	return stream, err
}

var errSilent = errors.New("the machine gave no answer")

// maxAnswer is the size of the buffer in which an answer must fit.
const maxAnswer = 4 << 10

func readAnswer(in *bufio.Reader) (string, error) {
	line, err := in.ReadSlice('\n')
	if err != nil {
		return "", errSilent
	}
	return plain.Line(string(line[:len(line)-1])), nil
}

// boot returns the stream of observations, and the reader that has begun on it.
func (o *orders) boot(settings *vm.Settings, saved *os.File) (io.Closer, io.Reader, error) {
	_, _ = rand.Read(settings.Seed[:]) // it never fails
	settings.Restore = saved != nil
	stream, err := o.give(vm.Boot)
	if err != nil || gob.NewEncoder(stream).Encode(settings) != nil {
		return nil, nil, errSilent
	}
	if saved != nil {
		go func() {
			// A machine that refuses it, or dies, says so in its answer.
			_, _ = io.Copy(struct{ io.Writer }{stream}, saved)
			stream.Close()
		}()
	}
	in := bufio.NewReaderSize(stream, maxAnswer)
	refusal, err := readAnswer(in)
	if refusal != "" {
		err = errors.New("the machine says: " + refusal)
	}
	return stream, in, err
}

func (o *orders) ask(order vm.Order) (string, error) {
	stream, err := o.give(order)
	if err != nil {
		return "", err
	}
	defer stream.Close()
	return readAnswer(bufio.NewReaderSize(stream, maxAnswer))
}

func (o *orders) saveRoot(ctx context.Context, to io.Writer, disk int64) error {
	stream, err := o.give(vm.SaveRoot)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer time.AfterFunc(10*time.Minute, func() { o.session.Close() }).Stop()
	// Sparse files and headers make an archive larger than the files.
	limit := 2 * disk
	n, err := io.Copy(whileLive{ctx, to}, io.LimitReader(stream, limit))
	if n == limit {
		err = fmt.Errorf("its archive is over twice limits.disk, %d bytes", limit)
	}
	if err != nil {
		// The sandbox stands still until its archive is written, or it learns that nobody reads.
		stream.Close()
		_, _ = io.Copy(io.Discard, stream)
		return err
	}
	failure, err := o.ask(vm.ConfirmRoot)
	if failure != "" {
		return errors.New("the machine says: " + failure)
	}
	return err
}

type whileLive struct {
	ctx context.Context
	to  io.Writer
}

func (w whileLive) Write(p []byte) (int, error) {
	if w.ctx.Err() != nil {
		return 0, context.Cause(w.ctx)
	}
	return w.to.Write(p)
}

// keepTime sets the machine's clock, which stands still while a laptop sleeps, until the machine is gone.
func (o *orders) keepTime() {
	for ticks := time.Tick(10 * time.Second); ; {
		select {
		case <-o.session.CloseChan():
			return
		case <-ticks:
		}
		o.setClock()
	}
}

// setClock waits until it is done, so that no orders pile up while the machine is
// suspended. It fails only when the machine is gone.
func (o *orders) setClock() {
	if stream, err := o.give(vm.SetClock); err == nil {
		defer stream.Close()
		_ = binary.Write(stream, binary.BigEndian, time.Now().UnixNano())
		_, _ = stream.Read(make([]byte, 1))
	}
}
