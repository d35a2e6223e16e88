"""The text of the handoff script for PowerShell. It keeps to what Windows PowerShell 5.1 has."""

POWERSHELL = r"""# Reads a prompt under one llama-server command, and generates under another.
# @ABOUT@
# Usage: powershell -ExecutionPolicy Bypass -File SCRIPT [PROMPT-FILE] [REPLIES] [MOST-TOKENS] [-Raw]
# Without a file it reads standard input. With -Raw, no chat template is applied.
param([string]$PromptFile, [ValidateRange(1, 1000)][int]$Replies = 1, [int]$MostTokens = -1, [switch]$Raw)
$ErrorActionPreference = 'Stop'
@COMMANDS@

Add-Type -AssemblyName System.Net.Http
$key, $server, $port = [Guid]::NewGuid().ToString('N'), $null, 0
$http = [Net.Http.HttpClient]::new([Net.Http.HttpClientHandler]@{ UseProxy = $false })
$http.Timeout = [Threading.Timeout]::InfiniteTimeSpan
$http.DefaultRequestHeaders.Add('Authorization', "Bearer $key")
# The saved slot holds the prompt, so its folder is private, and goes however the script ends.
$folder = Join-Path ([IO.Path]::GetTempPath()) ('handoff-' + [Guid]::NewGuid().ToString('N'))

function Say($text) { [Console]::Error.WriteLine($text) }

function Stop-Server {
    if ($script:server -and -not $script:server.HasExited) { $script:server.Kill(); $script:server.WaitForExit() }
}

function Start-Server($words) {
    foreach ($try in 1..3) {
        $script:port = Get-Random -Minimum 20000 -Maximum 32000
        $words_here = "$words --host 127.0.0.1 --port $script:port --slot-save-path `"$folder`""
        $info = [Diagnostics.ProcessStartInfo]::new($commands.program, $words_here)
        $info.UseShellExecute = $false
        $info.RedirectStandardInput = $info.RedirectStandardOutput = $info.RedirectStandardError = $true
        # They would set flags unseen.
        @($info.Environment.Keys) -like 'LLAMA_ARG_*' | ForEach-Object { [void]$info.Environment.Remove($_) }
        $info.Environment['LLAMA_API_KEY'] = $key
        $script:server, $kept = [Diagnostics.Process]::Start($info), [IO.MemoryStream]::new()
        [void]$script:server.StandardOutput.BaseStream.CopyToAsync([IO.Stream]::Null)
        $copying = $script:server.StandardError.BaseStream.CopyToAsync($kept)
        while (-not $script:server.WaitForExit(100)) {
            # Another program may have the port, so wait until this one says that it listens.
            if (-not [Text.Encoding]::UTF8.GetString($kept.ToArray()).Contains('listening')) { continue }
            $health = $http.GetAsync("http://127.0.0.1:$script:port/health")
            try { if ($health.Wait(2000) -and $health.Result.IsSuccessStatusCode) { return } } catch { }
        }
        [void]$copying.Wait(2000)
        $log = [Text.Encoding]::UTF8.GetString($kept.ToArray())
        if (-not $log.Contains("couldn't bind")) { break }
    }
    throw "llama-server did not start: $(($log -split "`n" | Select-Object -Last 6) -join "`n")"
}

function Send($path, $body) {
    $json = ConvertTo-Json $body -Depth 4 -Compress
    $content = [Net.Http.StringContent]::new($json, [Text.Encoding]::UTF8, 'application/json')
    $asking = $http.PostAsync("http://127.0.0.1:$script:port$path", $content)
    while (-not $asking.Wait(200)) { }  # in short waits, so that Ctrl+C is heard
    $answer = [Text.Encoding]::UTF8.GetString($asking.Result.Content.ReadAsByteArrayAsync().Result)
    if (-not $asking.Result.IsSuccessStatusCode) { throw "llama-server answered $path with $answer" }
    ConvertFrom-Json $answer
}

try {
    $bytes = [IO.MemoryStream]::new()
    if ($PromptFile -and $PromptFile -ne '-') {
        $bytes = [IO.MemoryStream]::new([IO.File]::ReadAllBytes((Convert-Path -LiteralPath $PromptFile)))
    } else {
        [Console]::OpenStandardInput().CopyTo($bytes)
    }
    $bytes.Position = 0
    try {
        $text = [IO.StreamReader]::new($bytes, [Text.UTF8Encoding]::new($false, $true), $true).ReadToEnd()
    } catch {
        $text = [Text.Encoding]::GetEncoding(1252).GetString($bytes.ToArray())
    }
    $text = $text -replace '\r\n?', "`n" -replace '[\x00-\x08\x0b-\x1f]'
    if (-not $Raw) { $text = $text.TrimEnd() }
    if (-not $text.Trim()) { throw 'The prompt is empty. Give some text.' }
    [void][IO.Directory]::CreateDirectory($folder)
    if ($IsLinux -or $IsMacOS) { chmod 700 $folder }  # on Windows, the temporary folder is the user's own

    Say 'Reading the prompt.'
    Start-Server $commands.reader
    if (-not $Raw) { $text = (Send '/apply-template' @{ messages = @(@{ role = 'user'; content = $text }) }).prompt }
    [int[]]$tokens = (Send '/tokenize' @{ content = $text; add_special = $true }).tokens
    # All but the last token: the writer then only adds to the cache, which suits recurrent models too.
    [int[]]$first = $tokens[0..($tokens.Count - 2)]
    [void](Send '/completion' @{ prompt = $first; n_predict = 1; id_slot = 0; cache_prompt = $true })
    [void](Send '/slots/0?action=save' @{ filename = 'prompt' })
    Stop-Server

    Say 'Restarting to generate.'
    Start-Server $commands.writer
    foreach ($number in 1..$Replies) {
        [void](Send '/slots/0?action=restore' @{ filename = 'prompt' })
        $reply = Send '/completion' @{ prompt = $tokens; n_predict = $MostTokens; id_slot = 0; cache_prompt = $true }
        $reused = $tokens.Count - $reply.timings.prompt_n
        Say "Reply $number reused $reused of $($tokens.Count) prompt tokens."
        if ($reused -lt $tokens.Count / 2) { Say 'The prompt was read again, so this handoff gains nothing.' }
        ($reply.content -replace '[\x00-\x08\x0b-\x1f]') + "`n"
    }
} catch {
    Say $_.Exception.GetBaseException().Message
    exit 1
} finally {
    Stop-Server
    if ([IO.Directory]::Exists($folder)) { [IO.Directory]::Delete($folder, $true) }
}
"""
