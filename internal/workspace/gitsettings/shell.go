package gitsettings

import "strings"

const shellOperators = ";&|()<>\n"

// shellWords splits a command roughly as the shell does: quotes are removed,
// nothing is expanded, and each operator's character is a word.
func shellWords(command string) (words []string) {
	var word []byte
	var quote byte
	endWord := func() {
		if len(word) > 0 {
			words, word = append(words, string(word)), word[:0]
		}
	}
	for i := 0; i < len(command); i++ {
		switch c := command[i]; {
		case c == '\\' && quote != '\'' && i+1 < len(command):
			i++
			word = append(word, command[i])
		case quote != 0 && c == quote:
			quote = 0
		case quote != 0:
			word = append(word, c)
		case c == '"' || c == '\'':
			quote = c
		case c == ' ' || c == '\t':
			endWord()
		case strings.IndexByte(shellOperators, c) >= 0:
			endWord()
			words = append(words, string(c))
		default:
			word = append(word, c)
		}
	}
	endWord()
	return words
}

// cutAssignment splits a word of the form NAME=value.
func cutAssignment(word string) (name, value string, ok bool) {
	name, value, ok = strings.Cut(word, "=")
	return name, value, ok && name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		return r != '_' && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9')
	})
}
