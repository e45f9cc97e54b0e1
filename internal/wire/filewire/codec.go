package filewire

import "encoding/binary"

// codec writes or reads a message, so that one function states each layout. It
// reads each byte once, since the other side can change it meanwhile.
type codec struct {
	rest    []byte
	reading bool
	failed  bool
}

func (c *codec) take(size int) []byte {
	if size > len(c.rest) {
		c.failed, c.rest = true, nil
		return nil
	}
	taken := c.rest[:size]
	c.rest = c.rest[size:]
	return taken
}

func wide[T ~int64 | ~uint64 | ~uintptr](c *codec, values ...*T) {
	for _, v := range values {
		if b := c.take(8); b != nil && c.reading {
			*v = T(binary.LittleEndian.Uint64(b))
		} else if b != nil {
			binary.LittleEndian.PutUint64(b, uint64(*v))
		}
	}
}

func narrow[T ~int32 | ~uint32 | ~uint8](c *codec, values ...*T) {
	for _, v := range values {
		if b := c.take(4); b != nil && c.reading {
			*v = T(binary.LittleEndian.Uint32(b))
		} else if b != nil {
			binary.LittleEndian.PutUint32(b, uint32(*v))
		}
	}
}

func (c *codec) bits(values ...*bool) {
	var packed uint32
	for i, v := range values {
		if *v {
			packed |= 1 << i
		}
	}
	narrow(c, &packed)
	for i, v := range values {
		*v = packed&(1<<i) != 0
	}
}

// count carries a length, which is zero if it is over limit.
func (c *codec) count(length, limit int) int {
	n := uint32(length)
	if narrow(c, &n); int(n) > limit {
		c.failed = true
	}
	if c.failed {
		return 0
	}
	return int(n)
}

func (c *codec) text(values ...*string) {
	for _, v := range values {
		if b := c.take(c.count(len(*v), MaxPath)); c.reading {
			*v = string(b)
		} else {
			copy(b, *v)
		}
	}
}

// sized gives a list that is being read its length, in the room that it had.
func sized[T any](c *codec, list []T, limit int) []T {
	n := c.count(len(list), limit)
	if c.reading {
		return append(list[:0], make([]T, n)...)
	}
	return list
}

func (r *Request) code(c *codec) {
	narrow(c, &r.Op)
	narrow(c, &r.Flags, &r.Mode)
	wide(c, &r.Handle)
	wide(c, &r.Offset, &r.Length, &r.Atime.Sec, &r.Atime.Nsec, &r.Mtime.Sec, &r.Mtime.Nsec)
	c.text(&r.Path, &r.Other)
	r.Closed = sized(c, r.Closed, MaxClosed)
	for i := range r.Closed {
		wide(c, &r.Closed[i])
	}
}

func (r *Reply) code(c *codec) {
	wide(c, &r.Errno)
	wide(c, &r.Handle)
	wide(c, &r.Offset, &r.Length)
	c.bits(&r.More, &r.Lost)
	r.Entries = sized(c, r.Entries, messageRoom/new(Entry).Bytes())
	for i := range r.Entries {
		e := &r.Entries[i]
		c.text(&e.Name, &e.Target)
		narrow(c, &e.Mode, &e.Nlink, &e.UID, &e.GID)
		wide(c, &e.Inode)
		wide(c, &e.Size, &e.Blocks, &e.Atime, &e.Mtime, &e.Ctime, &e.Btime)
		c.bits(&e.Bare, &e.InLayer, &e.Own, &e.Linked, &e.Lendable, &e.Head, &e.Partial)
		narrow(c, &e.Watch)
	}
	r.Changes = sized(c, r.Changes, MaxChanges)
	for i := range r.Changes {
		change := &r.Changes[i]
		narrow(c, &change.Watch)
		narrow(c, &change.Mask, &change.Left, &change.Came)
		c.text(&change.Name)
	}
}
