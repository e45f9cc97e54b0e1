package microvm

import (
	"bufio"
	"crypto/rand"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/glassroom-sandbox/glassroom/internal/control"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/microvm/machine"
	"github.com/glassroom-sandbox/glassroom/internal/plain"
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

func (o *orders) give(order machine.Order) (*yamux.Stream, error) {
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
func (o *orders) boot(settings *machine.Settings) (io.Closer, io.Reader, error) {
	_, _ = rand.Read(settings.Seed[:]) // it never fails
	stream, err := o.give(machine.Boot)
	if err != nil || gob.NewEncoder(stream).Encode(settings) != nil {
		return nil, nil, errSilent
	}
	in := bufio.NewReaderSize(stream, maxAnswer)
	refusal, err := readAnswer(in)
	if refusal != "" {
		err = errors.New("the machine says: " + refusal)
	} else if err == nil {
		o.setClock()
	}
	return stream, in, err
}

func (o *orders) ask(order machine.Order) (string, error) {
	stream, err := o.give(order)
	if err != nil {
		return "", err
	}
	defer stream.Close()
	return readAnswer(bufio.NewReaderSize(stream, maxAnswer))
}

func (o *orders) saveRoot(to io.Writer, limit int64) error {
	stream, err := o.give(machine.SaveRoot)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer time.AfterFunc(10*time.Minute, func() { o.session.Close() }).Stop()
	n, err := io.Copy(to, io.LimitReader(stream, limit))
	if n == limit {
		return fmt.Errorf("its archive is over twice limits.disk, %d bytes", limit)
	} else if err != nil {
		return err
	}
	failure, err := o.ask(machine.ConfirmRoot)
	if failure != "" {
		return errors.New("the machine says: " + failure)
	}
	return err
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
	if stream, err := o.give(machine.SetClock); err == nil {
		defer stream.Close()
		_ = binary.Write(stream, binary.BigEndian, time.Now().UnixNano())
		_, _ = stream.Read(make([]byte, 1))
	}
}
