# The driver of a bash context. parser.go describes its frames, and language.go its requests.
# Code runs at the top level, since `declare` in a function would not outlast it.

__glassroom_tag=$1
__glassroom_restore=
__glassroom_stop=
set --
unset __glassroom_driver
exec 60<&0 61>&1 62>&2 </dev/null
shopt -s expand_aliases

__glassroom_frame() { builtin printf '\036%s%s\n' "$__glassroom_tag" "$1"; }

__glassroom_mark() {
	__glassroom_frame "$1" >&62
	__glassroom_frame "$1" >&61
}

__glassroom_fail() {
	__glassroom_frame "<{\"name\":\"$1\",\"value\":\"$2\"}" >&61
	__glassroom_frame F >&61
}

__glassroom_read() {
	local LC_ALL=C IFS= TMOUT= length
	builtin read -r -u 60 length && builtin read -r -u 60 -N "$length" "$1"
}

# Bash has no exceptions. To leave the code, a trap before each command returns from
# a function, or else breaks a loop, until it has broken the inner one of ours.
__glassroom_unwind='{
	if [[ $__glassroom_stop && $BASH_COMMAND != __glassroom_finish* && $BASH_COMMAND != "for "* && ${FUNCNAME-} != __glassroom_* ]]; then
		[[ -z ${FUNCNAME-}${BASH_SOURCE-} ]] || return 1
		shopt -s extdebug # with which a failing trap skips its command
		! break
	fi
} 2>/dev/null'

__glassroom_finish() {
	__glassroom_stop=${__glassroom_stop:-$1}
	trap : INT
	trap - ERR
	shopt -u extdebug
	set +o errexit +o nounset -o errtrace
	if [[ $__glassroom_stop == interrupt ]]; then
		__glassroom_fail Interrupted "the code was interrupted"
	elif ((__glassroom_stop != 0)); then
		__glassroom_fail ExitStatus "$__glassroom_stop"
	fi
	eval "$__glassroom_restore"
	__glassroom_restore= __glassroom_stop=
	__glassroom_mark E
}

__glassroom_next() {
	local __glassroom_count __glassroom_pair __glassroom_name
	IFS= TMOUT= builtin read -r -u 60 __glassroom_count || exit 0
	for (( ; __glassroom_count > 0; __glassroom_count--)); do
		__glassroom_read __glassroom_pair
		__glassroom_name=${__glassroom_pair%%=*}
		if [[ -v $__glassroom_name ]]; then
			__glassroom_restore+="$__glassroom_name=${!__glassroom_name@Q};"
			[[ ${!__glassroom_name@a} == *x* ]] || __glassroom_restore+="export -n $__glassroom_name;"
		else
			__glassroom_restore+="unset -v $__glassroom_name;"
		fi
		export "$__glassroom_pair"
	done
	__glassroom_read __glassroom_code
	trap '{ __glassroom_stop=interrupt; trap "$__glassroom_unwind" DEBUG; } 2>/dev/null' INT
	# Under `set -e` a failure ends the execution, and spares the context.
	trap '{ __glassroom_failed $? && trap "$__glassroom_unwind" DEBUG; } 2>/dev/null' ERR
	__glassroom_mark B
}

__glassroom_failed() {
	[[ $- == *e* && $BASHPID == "$$" ]] || return 1
	set +o errexit
	__glassroom_stop=${__glassroom_stop:-$1}
}

# This is all one line, so that errors count the code's own lines.
__glassroom_loop='while { __glassroom_finish $?; trap - DEBUG; __glassroom_next; } 2>/dev/null; do for _ in 1; do eval "$__glassroom_code" 60<&- 61>&- 62>&-; done; done'
