package presets

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/base64"
	"encoding/xml"
	"errors"
	"regexp"
	"slices"
	"sync"
	"unicode/utf8"
)

// mavenEncrypted finds a password of Maven 3's, or of Maven 4's, which starts with [name=.
var mavenEncrypted = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\{([A-Za-z0-9+/]{20,}=*|\[name=[^}]*)\}`) })

var errMavenPassword = errors.New("its password cannot be decrypted with ~/.m2/settings-security.xml; " +
	"write it as ${env.NAME}, and set that variable")

// mavenPassword undoes `mvn --encrypt-password`.
func (c Caller) mavenPassword(text string) (string, error) {
	if !mavenEncrypted().MatchString(text) {
		return text, nil
	}
	var security struct {
		Master string `xml:"master"`
	}
	_ = xml.Unmarshal([]byte(c.read(c.Home, ".m2/settings-security.xml")), &security) // without a master, the next step fails
	master, err := mavenDecrypt(security.Master, "settings.security")
	if err != nil {
		return "", err
	}
	return mavenDecrypt(text, master)
}

// mavenDecrypt reads plexus-cipher's format: a salt, the length of some filler,
// AES-CBC under the two halves of a SHA-256, and the filler.
func mavenDecrypt(text, key string) (string, error) {
	const saltSize = 8
	match := mavenEncrypted().FindStringSubmatch(text)
	if match == nil {
		return "", errMavenPassword
	}
	data, err := base64.StdEncoding.DecodeString(match[1])
	if err != nil || len(data) <= saltSize {
		return "", errMavenPassword
	}
	size := len(data) - saltSize - 1 - int(data[saltSize])
	if size <= 0 || size%aes.BlockSize != 0 {
		return "", errMavenPassword
	}
	sum := sha256.Sum256(slices.Concat([]byte(key), data[:saltSize]))
	block, _ := aes.NewCipher(sum[:aes.BlockSize]) // the key has a valid size
	plain := data[saltSize+1:][:size]
	cipher.NewCBCDecrypter(block, sum[aes.BlockSize:]).CryptBlocks(plain, plain)
	padding := int(plain[size-1])
	if padding == 0 || padding > aes.BlockSize || !utf8.Valid(plain) {
		return "", errMavenPassword
	}
	return string(plain[:size-padding]), nil
}
