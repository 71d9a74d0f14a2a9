// JsonCpp as one unit. Its readers and writers are virtual, and a wrong conversion throws.
#include "json_reader.cpp"
#include "json_value.cpp"
#include "json_writer.cpp"

static Json::Value document(long seed) {
  Json::Value root;
  for (int i = 0; i < 200; i++) {
    Json::Value item;
    item["id"] = Json::Int64(i * seed);
    item["name"] = "item \"" + std::to_string(i * 7919 % 1009) + "\"";
    for (int j = 0; j < i % 6; j++) item["tags"].append(j % 2 ? Json::Value(j) : Json::Value(true));
    root["items"].append(item);
  }
  return root;
}

static long total(const Json::Value &value, bool throws) {
  long sum = value.size();
  for (const Json::Value &each : value) sum += total(each, throws);
  try {
    if (value.isIntegral() || (throws && value.isString())) sum += value.asInt64();
  } catch (const Json::LogicError &error) {
    sum += std::strlen(error.what());
  }
  return sum;
}

extern "C" long run(long workload, long scale) {
  long sum = 0;
  std::unique_ptr<Json::CharReader> reader(Json::CharReaderBuilder().newCharReader());
  for (long round = 1; round <= scale; round++) {
    Json::Value original = document(round), parsed;
    std::string text = workload ? Json::StyledWriter().write(original)
                                : Json::writeString(Json::StreamWriterBuilder(), original);
    if (workload)
      Json::Reader().parse(text, parsed);
    else
      reader->parse(text.data(), text.data() + text.size(), &parsed, nullptr);
    sum += text.size() + (parsed == original) + total(parsed, workload || round % 8 == 1);
  }
  return sum;
}
