#pragma once

#include <cstdio>

#include "harness/tree/finding.h"

// What every command's terminal output has in common. Users' text is made printable here.
namespace ckptcheck {

// Whether a stream is a terminal that takes escape codes.
bool is_terminal(std::FILE* stream);
bool wants_colour();

// Nothing reaches a terminal but through these and show_status, which mask its secrets.
void print(const std::string& text, std::FILE* stream = stdout);
void print_json(Value object, const Words& verbatim = {});  // the fields in `verbatim` are not masked
void print_error(const std::string& message);

// What print_json prints.
std::string json_text(Value object, const Words& verbatim = {});

// Replaces the last line of a terminal. Any other stream gets nothing.
void show_status(std::FILE* stream, const std::string& text);

std::string badge(Status status, bool colour, std::size_t width = 0);

// Indented lines with a label before the first. Nothing if there is no text.
std::string labelled(std::string_view label, std::string_view text);
std::string labelled(std::string_view label, const Words& lines, std::size_t most = SIZE_MAX);

// The first few in full, then their messages alone, up to `most`.
std::string findings_text(const Findings& findings, std::size_t in_full, std::size_t most);

}  // namespace ckptcheck
