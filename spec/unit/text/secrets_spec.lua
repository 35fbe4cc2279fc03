local secrets = require "neutrino.text.secrets"

--- Words are parted by |, and what is between < and > must be masked.
local function check(line)
  local given, expected = {}, {}
  for word in line:gmatch "[^|]+" do
    table.insert(given, (word:gsub("[<>]", "")))
    table.insert(expected, (word:gsub("%b<>", "***")))
  end
  assert.same(expected, secrets.mask(given))
  assert.same(expected, secrets.mask(expected))
end

describe("a command's secrets are masked", function()
  for place, lines in pairs {
    ["after an option"] = {
      "app|--token|<abc>|--api-key=<a b>|--password|<12>|-n|3",
      "app|--hf_token|<abc>|--clientSecret=<abc>|-password|<-abc>|--wandb.key|<abc>|--db-pass=<abc>",
      "curl|-u|me:<abc>|--user|me:<abc>",
    },
    ["in an assignment"] = {
      "env|HF_TOKEN=<abc>|PGPASSWORD=<a b;c>|AWS_SECRET_ACCESS_KEY=<a/b>|OPENAI_KEY_2=<abc>|N=3|app",
      "app|+logger.api_key=<abc>|--env=MY_TOKEN=<a b>|-Dsecret.key=<abc>|SECRET_KEY_BASE=<abc>",
    },
    ["in a URL"] = {
      "app|postgres://me:<a@b>@host:5432/db|--from=https://<abc>@host/x|redis://:<abc>@host|s3://id:<a/b>@bucket",
      "app|https://host/x?n=1&access_token=<abc>&m=2|https://host/?X-Amz-Signature=<abc>",
      "app|a://me:<abc>@one/,b://me:<abc>@two/|https://<abc:x-oauth-basic>@host",
    },
    ["in a header or JSON"] = {
      "app|-H|Authorization: <Basic abc>|--header=Authorization: <Bearer abc>|-H|X-Api-Key: <abc>",
      'app|{"api_key": <"a b">, "n": 1}|--with|Bearer <abc>',
    },
    ["in a shell's command"] = {
      'sh|-c|TOKEN=<abc> app --password <\'a b\'> --n 3 --api-key=<"a \\" b">; app --token <a\\ b> && true',
      "bash|-lc|curl -H 'Authorization: <Bearer abc>' -u me:<abc> https://me:<abc>@host && app '--token=<a b>' 3",
      'sh|-c|ssh host "app --token <\\"a b\\"> -n 3"',
      "sh|-c|export HF_TOKEN=<abc>\napp --token \\\n <abc> -n 3",
      "python|-c|login(token=<'abc'>); run()",
    },
    ["by its prefix"] = { "app|<hf_" .. ("aB1"):rep(11) .. ">|-k=<sk-" .. ("aB1"):rep(11) .. ">" },
  } do
    it(place, function()
      for _, line in ipairs(lines) do
        check(line)
      end
    end)
  end

  it("and nothing else is", function()
    check "app|--max-tokens|128|--tokenizer|gpt2|--max_new_tokens=64|--eos-token|end|--pad_token_id|0|--pass|2"
    check "app|--token-file|path|--sort-key=name|--use-auth-token|--fast|--no-password|input|--keys|a|--monkey|a"
    check "env|PWD=/home|TOKENIZERS_PARALLELISM=false|ssh://git@host/x|http://host:80/a@b|http://auth:8080/|hf_model_name"
    check "sh|-c|app --max-tokens 128 --tokenizer gpt2 token input|--user|1000:1000|python|-u|app.py"
  end)
end)
