# The driver of an R context. parser.go describes its frames, and language.go its requests.
# It sees only base R, so nothing that the code defines can take a function's place.

marker <- paste0("\x1e", utils::tail(commandArgs(), 1))
piece <- 4000
max_error_text <- 256 * 1024
# Copies of the standard streams, which sink() does not divert.
out <- file("/dev/fd/4", "wb", raw = TRUE)
err <- file("/dev/fd/5", "wb", raw = TRUE)
plots <- tempfile("plots")
devices <- integer()
opened <- 0

frame <- function(to, kind, payload = raw()) {
  writeBin(c(charToRaw(paste0(marker, kind)), payload, as.raw(10)), to)
  flush(to)
}

mark <- function(kind) {
  flush(stdout())
  frame(err, kind)
  frame(out, kind)
}

quoted <- function(lines, most = .Machine$integer.max) {
  text <- substr(iconv(enc2utf8(paste(lines, collapse = "\n")), "UTF-8", "UTF-8", sub = "?"), 1, most)
  for (code in c(92, 34, 1:31)) text <- gsub(intToUtf8(code), sprintf("\\u%04x", code), text, fixed = TRUE)
  paste0('"', text, '"')
}

# send takes the message's fields, each as JSON.
send <- function(kind, ...) {
  fields <- c(...)
  data <- charToRaw(paste0("{", paste0('"', names(fields), '":', fields, collapse = ","), "}"))
  flush(stdout())
  for (at in seq(1, length(data), piece)) frame(out, if (at == 1) "<" else "+", data[at:min(at + piece - 1, length(data))])
  frame(out, kind)
}

fail <- function(name, value, calls = character()) {
  send("F", name = quoted(name), value = quoted(value, max_error_text), traceback = quoted(calls, max_error_text))
}

base64 <- function(bytes) {
  padding <- (-length(bytes)) %% 3
  groups <- colSums(matrix(as.integer(c(bytes, raw(padding))), 3) * c(65536, 256, 1))
  digits <- rbind(groups %/% 262144, groups %/% 4096 %% 64, groups %/% 64 %% 64, groups %% 64)
  text <- charToRaw(paste(c(LETTERS, letters, 0:9, "+", "/"), collapse = ""))[digits + 1]
  text[length(text) + 1 - seq_len(padding)] <- charToRaw("=")
  rawToChar(text)
}

open_device <- function(...) {
  dir.create(plots, showWarnings = FALSE, recursive = TRUE)
  opened <<- opened + 1
  grDevices::png(file.path(plots, sprintf("%06d-%%06d.png", opened)), width = 840, height = 840, res = 120)
  devices <<- c(devices, grDevices::dev.cur())
}

show_plots <- function() {
  for (device in intersect(devices, grDevices::dev.list())) grDevices::dev.off(device)
  devices <<- integer()
  for (name in list.files(plots, full.names = TRUE)) {
    image <- readBin(name, "raw", file.size(name))
    unlink(name)
    if (length(image) > 0) send("R", text = '"plot"', png = paste0('"', base64(image), '"'))
  }
}

run <- function(code) {
  expressions <- parse(text = code, keep.source = FALSE, encoding = "UTF-8")
  for (i in seq_along(expressions)) {
    result <- withVisible(eval(expressions[[i]], globalenv()))
    if (!result$visible) next
    # From the global environment, which has the code's own print methods.
    text <- utils::capture.output(invisible(eval(quote(base::print(value)), list(value = result$value), globalenv())))
    if (length(text) > 0) suspendInterrupts(send("R", is_main_result = tolower(i == length(expressions)), text = quoted(text)))
  }
}

# own_calls leaves out the driver's, which end with the first two of eval, and those of the handler.
own_calls <- function(calls) {
  lines <- vapply(calls, function(call) deparse(call, nlines = 1), "")
  first <- match("eval(expressions[[i]], globalenv())", lines, length(lines)) + 2
  lines <- utils::head(lines[seq_along(lines) >= first], -1)
  lines[!startsWith(lines, ".handleSimpleError(")]
}

execute <- function(code, env) {
  before <- vapply(names(env), Sys.getenv, "", unset = NA_character_)
  if (length(env) > 0) do.call(Sys.setenv, env)
  tryCatch(allowInterrupts(Sys.sleep(0)), interrupt = identity) # a late one of the last execution
  calls <- character()
  mark("B")
  ending <- tryCatch(
    withCallingHandlers(allowInterrupts(run(code)), error = function(e) calls <<- own_calls(sys.calls())),
    error = identity, interrupt = identity
  )
  try(show_plots())
  if (inherits(ending, "interrupt")) fail("Interrupted", "the code was interrupted")
  if (inherits(ending, "error")) fail(class(ending)[1], conditionMessage(ending), calls)
  Sys.unsetenv(as.character(names(env)))
  before <- as.list(before[!is.na(before)])
  if (length(before) > 0) do.call(Sys.setenv, before)
}

read_number <- function() {
  digits <- raw()
  repeat {
    byte <- readBin(requests, "raw", 1)
    if (length(byte) == 0) quit("no")
    if (byte == 10) return(as.integer(rawToChar(digits)))
    digits <- c(digits, byte)
  }
}

read_text <- function() {
  size <- read_number()
  text <- rawToChar(readBin(requests, "raw", size))
  Encoding(text) <- "UTF-8"
  text
}

options(device = open_device, warn = 1)
suspendInterrupts(repeat {
  mark("E")
  env <- list()
  for (i in seq_len(read_number())) {
    pair <- read_text()
    env[[sub("=.*", "", pair)]] <- sub("^[^=]*=", "", pair)
  }
  code <- read_text()
  execute(code, env)
})
