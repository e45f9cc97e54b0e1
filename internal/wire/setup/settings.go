package setup

import (
	"bytes"
	"encoding/gob"
	"errors"
	"os"
	"slices"
)

// FD is a descriptor's place in a Parcel. Zero is no descriptor.
type FD int

// Parcel collects the descriptors that travel with a jail's settings.
type Parcel struct {
	files []*os.File
}

// Add takes f over.
func (p *Parcel) Add(f *os.File) FD {
	p.files = append(p.files, f)
	return FD(len(p.files))
}

// Close closes the host's copies.
func (p *Parcel) Close() {
	for _, f := range p.files {
		f.Close()
	}
	p.files = nil
}

// Write sends settings, with the descriptors that they refer to.
func Write[T any](c *Channel, settings *T, parcel *Parcel) error {
	var encoded bytes.Buffer
	err := gob.NewEncoder(&encoded).Encode(settings)
	for files := range slices.Chunk(parcel.files, packetFDs) {
		fds := make([]int, len(files))
		for i, f := range files {
			fds[i] = int(f.Fd())
		}
		err = errors.Join(err, c.Send(packetMore, fds...))
	}
	for chunk := range slices.Chunk(encoded.Bytes(), packetBytes-1) {
		err = errors.Join(err, c.write(append([]byte{packetMore}, chunk...), nil))
	}
	return errors.Join(err, c.Send(packetLast))
}

// Read waits for what Write sends. It is for jails alone, as it sets no limit.
func Read[T any](c *Channel) (settings *T, fds []int, err error) {
	var encoded bytes.Buffer
	// Gob is slow at its first sight of a type, so it gets that while the host is still planning.
	if err := gob.NewEncoder(&encoded).Encode(new(T)); err == nil {
		_ = gob.NewDecoder(&encoded).Decode(new(T))
	}
	encoded.Reset()
	packet := make([]byte, packetBytes)
	for {
		n, more, err := c.read(packet)
		if err != nil {
			return nil, nil, err
		}
		fds = append(fds, more...)
		encoded.Write(packet[1:n])
		if packet[0] == packetLast {
			settings = new(T)
			return settings, fds, gob.NewDecoder(&encoded).Decode(settings)
		}
	}
}
