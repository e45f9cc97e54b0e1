package ca

import (
	"crypto/sha1"
	"encoding/binary"
	"strconv"
)

// keystore returns a Java trust store in the JKS format, which every JDK reads,
// and reads without a password.
func keystore(certificates [][]byte) []byte {
	const (
		magic       = 0xfeedfeed
		version     = 2
		trustedCert = 2
	)
	var out []byte
	number := func(n uint32) { out = binary.BigEndian.AppendUint32(out, n) }
	text := func(s string) { out = append(binary.BigEndian.AppendUint16(out, uint16(len(s))), s...) }

	number(magic)
	number(version)
	number(uint32(len(certificates)))
	for i, der := range certificates {
		number(trustedCert)
		text("glassroom-" + strconv.Itoa(i))
		out = binary.BigEndian.AppendUint64(out, 0) // when the entry was made
		text("X.509")
		number(uint32(len(der)))
		out = append(out, der...)
	}

	// The format ends in a checksum over the password in UTF-16, a fixed phrase
	// and the entries. The password is the one that JDKs ship their stores with.
	sum := sha1.New()
	for _, c := range []byte("changeit") {
		sum.Write([]byte{0, c})
	}
	sum.Write([]byte("Mighty Aphrodite"))
	sum.Write(out)
	return sum.Sum(out)
}
